"""Bird's-eye-view pooling: from camera frustums to a map."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import tensorflow as tf

from voxelflow._clouds import TensorLike
from voxelflow._library import raw_ops
from voxelflow.ops.bev_plan import (
    BevPlan,
    Rounding,
    Size,
    check_plan,
    check_size,
    is_plan,
    plan_operands,
    rule_of,
    shape_errors,
)

__all__ = ["voxel_align", "voxel_align_fast", "voxel_pool", "voxel_pool_fast"]

DataFormat: TypeAlias = Literal["channels_first", "channels_last"]
Geometry: TypeAlias = Any
"""`[B,N,D,h,w,3]` as a `TensorLike`, or a `BevPlan`."""

_FEATURE_TYPES = (tf.float32, tf.float64, tf.bfloat16, tf.float16)


@tf.autograph.experimental.do_not_convert
def voxel_pool(
    volume: TensorLike,
    geom: Geometry,
    bev_h: int,
    bev_w: int,
    rounding: Rounding = "floor",
    *,
    bev_d: int = 1,
    data_format: DataFormat = "channels_first",
) -> tf.Tensor:
    """Adds each point's features to the cell `floor(geom)` of a bird's-eye-view map.

    Points outside the grid and points that are not finite add nothing.

    Args:
        volume: `[B,N,D,h,w,C]`, for `N` cameras and `D` depths, in either layout.
        geom: `[B,N,D,h,w,3]` in cells, or a `vf.bev_plan` of it. x picks the column, y the row and
            z the height bin. A batch size of 1 serves any batch. It gets no gradient.
        bev_h: The map's rows.
        bev_w: Its columns.
        rounding: `"trunc"` also pulls coordinates between -1 and 0 into cell 0, as checkpoints
            from Lift-Splat-Shoot and BEVDet expect.
        bev_d: Its height bins. Bin `z` has the channels from `z*C` on.
        data_format: The result's layout.

    Returns:
        `[B,bev_d*C,bev_h,bev_w]`, or `[B,bev_h,bev_w,bev_d*C]` with channels last.

    >>> geom = np.reshape([1.25, 0.75, 0.5], (1, 1, 1, 1, 1, 3))
    >>> vf.voxel_pool(np.ones((1, 1, 1, 1, 1, 1)), geom, bev_h=2, bev_w=3).numpy()[0, 0]
    array([[0., 1., 0.],
           [0., 0., 0.]])
    """
    return splat([volume], geom, (bev_h, bev_w, bev_d), data_format, "pool", rounding=rounding)


@tf.autograph.experimental.do_not_convert
def voxel_align(
    volume: TensorLike,
    geom: Geometry,
    bev_h: int,
    bev_w: int,
    center: float = 0.5,
    *,
    bev_d: int = 1,
    data_format: DataFormat = "channels_first",
) -> tf.Tensor:
    """`vf.voxel_pool` that shares each point bilinearly among the four nearest cells.

    With `t(a) = max(0, 1 - |a|)`, a point with `0 <= z < bev_d` adds to row `r` and column `q` with
    the weight `t(x - center - q) * t(y - center - r)`. Shares that fall outside the grid are lost.
    `center` is where within a cell its value sits. The rest is as for `vf.voxel_pool`.

    >>> geom = np.reshape([1.25, 0.75, 0.5], (1, 1, 1, 1, 1, 3))
    >>> vf.voxel_align(np.ones((1, 1, 1, 1, 1, 1)), geom, bev_h=2, bev_w=3).numpy()[0, 0]
    array([[0.1875, 0.5625, 0.    ],
           [0.0625, 0.1875, 0.    ]])
    """
    return splat([volume], geom, (bev_h, bev_w, bev_d), data_format, "align", center=center)


@tf.autograph.experimental.do_not_convert
def voxel_pool_fast(
    depth: TensorLike,
    img_feat: TensorLike,
    geom: Geometry,
    bev_h: int,
    bev_w: int,
    rounding: Rounding = "floor",
    *,
    bev_d: int = 1,
    data_format: DataFormat = "channels_first",
) -> tf.Tensor:
    """`vf.voxel_pool` of `volume[b,n,d,i,j,c] = depth[b,n,d,i,j] * img_feat[b,n,c,i,j]`.

    The volume is never stored, forward or backward. `depth` is `[B,N,D,h,w]`, and `img_feat` is
    `[B,N,C,h,w]`, or `[B,N,h,w,C]` with channels last. Two types give the wider one.

    >>> geom = np.reshape([[0, 0, 0], [1, 0, 0]], (1, 1, 2, 1, 1, 3))
    >>> depth = np.reshape([0.25, 0.75], (1, 1, 2, 1, 1))
    >>> vf.voxel_pool_fast(depth, np.full((1, 1, 1, 1, 1), 8.0), geom, 1, 2).numpy()
    array([[[[2., 6.]]]])
    """
    size = bev_h, bev_w, bev_d
    return splat([depth, img_feat], geom, size, data_format, "pool", rounding=rounding)


@tf.autograph.experimental.do_not_convert
def voxel_align_fast(
    depth: TensorLike,
    img_feat: TensorLike,
    geom: Geometry,
    bev_h: int,
    bev_w: int,
    center: float = 0.5,
    *,
    bev_d: int = 1,
    data_format: DataFormat = "channels_first",
) -> tf.Tensor:
    """`vf.voxel_align` of `volume[b,n,d,i,j,c] = depth[b,n,d,i,j] * img_feat[b,n,c,i,j]`.

    The volume is never stored, forward or backward. `depth` is `[B,N,D,h,w]`, and `img_feat` is
    `[B,N,C,h,w]`, or `[B,N,h,w,C]` with channels last. Two types give the wider one.

    >>> geom, depth = np.reshape([0.75, 0.5, 0], (1, 1, 1, 1, 1, 3)), np.ones((1, 1, 1, 1, 1))
    >>> vf.voxel_align_fast(depth, 8 * depth, geom, 1, 2).numpy()
    array([[[[6., 2.]]]])
    """
    size = bev_h, bev_w, bev_d
    return splat([depth, img_feat], geom, size, data_format, "align", center=center)


def check_data_format(data_format: str) -> None:
    if data_format not in ("channels_first", "channels_last"):
        raise ValueError(
            f"data_format must be 'channels_first' or 'channels_last', got {data_format!r}"
        )


def _as_features(names: Sequence[str], given: Sequence[Any]) -> list[tf.Tensor]:
    """Tensors of one type: the widest of those given. Lists take it, or float32."""
    tensors = [x if isinstance(x, (list, tf.Tensor)) else tf.convert_to_tensor(x) for x in given]
    dtypes = {x.dtype for x in tensors if not isinstance(x, list)}
    for name, x in zip(names, tensors, strict=True):
        if not isinstance(x, list) and x.dtype not in _FEATURE_TYPES:
            raise ValueError(
                f"{name} must be float32, float64, bfloat16 or float16, got {x.dtype.name}"
            )
    dtype = dtypes.pop() if len(dtypes) == 1 else tf.float64 if tf.float64 in dtypes else tf.float32
    return [
        tf.convert_to_tensor(x, dtype)
        if isinstance(x, list)
        else (x if x.dtype == dtype else tf.cast(x, dtype))
        for x in tensors
    ]


@tf.autograph.experimental.do_not_convert
def splat(
    features: Sequence[TensorLike],
    geom: Geometry,
    size: Size,
    data_format: str,
    mode: str,
    rounding: str = "floor",
    center: float = 0.5,
) -> tf.Tensor:
    """Any of the four functions. `features` is `[volume]` or `[depth, img_feat]`."""
    size, rule = check_size(*size), rule_of(mode, rounding, center)
    check_data_format(data_format)
    fused = len(features) == 2
    features = _as_features(("depth", "img_feat") if fused else ("volume",), features)
    if is_plan(geom):
        plan = BevPlan(*(tf.constant(x) if isinstance(x, np.ndarray) else x for x in geom))
        check_plan(plan, size, mode, rule)
        operands = plan[:4]
    else:
        operands = plan_operands(geom, size, mode, rounding, center)
    op = raw_ops.voxelflow_bev_splat_fast if fused else raw_ops.voxelflow_bev_splat
    with shape_errors():
        return op(*features, *operands, *size, data_format, mode)


def _attributes(op: tf.Operation, mode: str | None = None) -> list[Any]:
    shared = [op.get_attr(name) for name in ("bev_h", "bev_w", "bev_d", "data_format")]
    return [*shared, mode or op.get_attr("mode")]


_NO_PLAN_GRADIENTS = (None,) * 4


@tf.RegisterGradient("VoxelflowBevSplat")
def _splat_grad(op: tf.Operation, grad: tf.Tensor) -> list[Any]:
    plan = op.inputs[1:]
    return [raw_ops.voxelflow_bev_splat_grad(grad, *plan, *_attributes(op)), *_NO_PLAN_GRADIENTS]


@tf.RegisterGradient("VoxelflowBevSplatGrad")
def _splat_grad_grad(op: tf.Operation, tangent: tf.Tensor) -> list[Any]:
    plan = op.inputs[1:]
    return [raw_ops.voxelflow_bev_splat(tangent, *plan, *_attributes(op)), *_NO_PLAN_GRADIENTS]


@tf.RegisterGradient("VoxelflowBevSplatFast")
def _fused_grad(op: tf.Operation, grad: tf.Tensor) -> list[Any]:
    grads = raw_ops.voxelflow_bev_splat_fast_grad(grad, *op.inputs, *_attributes(op))
    return [*grads, *_NO_PLAN_GRADIENTS]


@tf.RegisterGradient("VoxelflowBevSplatFastGrad")
def _fused_grad_grad(op: tf.Operation, along_depth: Any, along_images: Any) -> list[Any]:
    """Each gradient is linear in `grad` and in the other factor, and does not depend on its own."""
    grad, depth, images, *plan = op.inputs
    along_depth = tf.zeros_like(depth) if along_depth is None else along_depth
    along_images = tf.zeros_like(images) if along_images is None else along_images
    rest = *plan, *_attributes(op)
    fused = raw_ops.voxelflow_bev_splat_fast
    return [
        fused(along_depth, images, *rest) + fused(depth, along_images, *rest),
        *raw_ops.voxelflow_bev_splat_fast_grad(grad, along_depth, along_images, *rest),
        *_NO_PLAN_GRADIENTS,
    ]


def _register_gradient_from_geom(name: str, mode: str) -> None:
    """For the raw ops that take `geom` itself, and keep no plan."""

    @tf.RegisterGradient(name)
    def gradient(op: tf.Operation, grad: tf.Tensor) -> list[Any]:
        *features, geom = op.inputs
        attributes = _attributes(op, mode)
        rounding = op.get_attr("rounding") if mode == "pool" else "floor"
        center = op.get_attr("center") if mode == "align" else 0.5
        plan = plan_operands(geom, tuple(attributes[:3]), mode, rounding, center)
        if len(features) == 1:
            return [raw_ops.voxelflow_bev_splat_grad(grad, *plan, *attributes), None]
        return [*raw_ops.voxelflow_bev_splat_fast_grad(grad, *features, *plan, *attributes), None]


for _suffix in ("", "Fast"):
    _register_gradient_from_geom(f"VoxelflowVoxelPool{_suffix}", "pool")
    _register_gradient_from_geom(f"VoxelflowVoxelAlign{_suffix}", "align")
