"""The geometry's share of bird's-eye-view pooling, which a fixed rig needs only once."""

import contextlib
import numbers
import operator
import re
import struct
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

import tensorflow as tf

from voxelflow._clouds import TensorLike, as_positions
from voxelflow._library import raw_ops

__all__ = ["BevPlan", "bev_plan"]

BevMode: TypeAlias = Literal["pool", "align"]
Rounding: TypeAlias = Literal["floor", "trunc"]
Size: TypeAlias = tuple[int, int, int]
"""`bev_h`, `bev_w` and `bev_d`."""


class BevPlan(NamedTuple):
    """The result of `vf.bev_plan`: uint32 tensors, each with the batch dimension first.

    It passes through `tf.data`, `tf.function` and Keras like any nest of tensors.
    """

    anchors: tf.Tensor
    fractions: tf.Tensor
    order: tf.Tensor
    ends: tf.Tensor
    rule: tf.Tensor
    """Empty. Its last dimension stands for the `rounding` or `center` that built the plan."""


@contextlib.contextmanager
def shape_errors() -> Iterator[None]:
    """A shape check raises ValueError while a graph is built. This makes it do so eagerly too."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if found := re.search(r"\w+ must (have|give) .*?(?= \[Op:)", error.message):
            raise ValueError(found[0]) from None
        raise


def is_plan(geom: Any) -> bool:
    """Keras gives a plan back from a file as a plain tuple."""
    return (
        isinstance(geom, (tuple, list))
        and len(geom) == len(BevPlan._fields)
        and getattr(geom[0], "dtype", None) == "uint32"
    )


def check_size(bev_h: Any, bev_w: Any, bev_d: Any) -> Size:
    try:
        size = operator.index(bev_h), operator.index(bev_w), operator.index(bev_d)
    except TypeError:
        size = 0, 0, 0
    if min(size) < 1 or (size[0] + 1) * (size[1] + 1) * size[2] >= 2**31:
        raise ValueError(
            "bev_h, bev_w and bev_d must be positive integers that give under 2^31 cells, "
            f"got {bev_h!r}, {bev_w!r} and {bev_d!r}"
        )
    return size


def rule_of(mode: str, rounding: str, center: float) -> int:
    """Checks the three, and gives a number under 2^31 for the one that the mode uses."""
    if mode not in ("pool", "align"):
        raise ValueError(f"mode must be 'pool' or 'align', got {mode!r}")
    if rounding not in ("floor", "trunc"):
        raise ValueError(f"rounding must be 'floor' or 'trunc', got {rounding!r}")
    if not isinstance(center, numbers.Real) or not abs(center) < 2**31:
        raise ValueError(f"center must be a finite number of cells, got {center!r}")
    if mode == "pool":
        return int(rounding == "trunc")
    return 0 if center == 0.5 else 1 + int.from_bytes(struct.pack("<f", center), "little") // 4


def _as_geom(geom: TensorLike) -> tf.Tensor:
    if not isinstance(geom, (list, tuple, tf.Tensor)):
        geom = tf.convert_to_tensor(geom)
    if getattr(geom, "dtype", None) not in (tf.int32, tf.int64):
        geom = as_positions("geom", geom)
    return geom


def plan_operands(geom: TensorLike, size: Size, mode: str, rounding: str, center: float) -> Any:
    """The four tensors that the ops take."""
    geom = _as_geom(geom)
    precise = geom.dtype == tf.float64
    # An attribute is float32, so the rest of a center such as 0.3 goes into the positions.
    rest = center - struct.unpack("f", struct.pack("f", center))[0]
    if precise and mode == "align" and rest != 0 and geom.shape[-1:].is_compatible_with([3]):
        geom -= [rest, rest, 0]
    with shape_errors():
        return raw_ops.voxelflow_bev_plan(geom, *size, mode, rounding, float(center), precise)


def check_plan(plan: BevPlan, size: Size, mode: str, rule: int) -> None:
    """What is static; the ops check the mode and size again when they run."""
    words, ends, built_rule = plan.fractions.shape, plan.ends.shape, plan.rule.shape
    if words.rank == 6 and words[5] is not None and (words[5] > 0) != (mode == "align"):
        other = "pool" if mode == "align" else "align"
        raise ValueError(f"the plan must be built with mode={mode!r}, got {other!r}")
    margins = (mode == "align", mode == "align", 0)
    if ends.rank == 4 and None not in (sizes := ends.as_list()[1:]):
        built = tuple(map(operator.sub, sizes, margins))
        if built != size:
            raise ValueError(f"the plan must have bev_h, bev_w, bev_d = {size}, got {built}")
    if rule != 0 and built_rule.rank == 3 and built_rule[2] not in (rule, None):
        name = "center" if mode == "align" else "rounding"
        raise ValueError(f"the plan was built with another {name}; pass {name} to vf.bev_plan")


@tf.autograph.experimental.do_not_convert
def bev_plan(
    geom: TensorLike,
    bev_h: int,
    bev_w: int,
    mode: BevMode = "pool",
    *,
    bev_d: int = 1,
    rounding: Rounding = "floor",
    center: float = 0.5,
    data_format: str | None = None,
) -> BevPlan:
    """Sorts a frustum's points by cell, once for a fixed rig.

    The pooling functions and layers take the result in place of `geom`. Its mode and size must
    match the call's. It carries its `rounding` or `center`, so the call may leave those out. A plan
    of batch size 1 serves any batch.

    Args:
        geom: `[B,N,D,h,w,3]`, in cells.
        bev_h: The map's rows.
        bev_w: Its columns.
        mode: `"pool"` for `voxel_pool` and `voxel_pool_fast`, `"align"` for the other two.
        bev_d: Its height bins.
        rounding: As for `voxel_pool`.
        center: As for `voxel_align`.
        data_format: Not used, since a plan serves both layouts.

    >>> plan = vf.bev_plan(np.full((1, 1, 1, 1, 1, 3), 0.5), bev_h=2, bev_w=3)
    >>> vf.voxel_pool(tf.ones((4, 1, 1, 1, 1, 8)), plan, bev_h=2, bev_w=3).shape
    TensorShape([4, 8, 2, 3])
    """
    size, rule = check_size(bev_h, bev_w, bev_d), rule_of(mode, rounding, center)
    anchors, fractions, order, ends = plan_operands(geom, size, mode, rounding, center)
    batch = tf.shape(ends)[0] if ends.shape[0] is None else ends.shape[0]
    return BevPlan(anchors, fractions, order, ends, tf.zeros([batch, 0, rule], tf.uint32))


tf.no_gradient("VoxelflowBevPlan")
