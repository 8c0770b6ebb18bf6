"""Turns every accepted form of a cloud into the three inputs that the ops take."""

import functools
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

TensorLike: TypeAlias = Any
"""A tensor, a NumPy array or nested lists."""

CloudLike: TypeAlias = Any
"""`[N,3]` or `[B,N,3]` as a `TensorLike`, or a `tf.RaggedTensor` of shape `[B,None,3]`."""

_POSITION_TYPES = (tf.float32, tf.float64)


@functools.cache
def _eager_absent() -> tf.Tensor:
    return tf.zeros([0], tf.int64)


def absent() -> tf.Tensor:
    """The empty vector that stands for no lengths or no row splits."""
    return _eager_absent() if tf.executing_eagerly() else tf.zeros([0], tf.int64)


class Clouds(NamedTuple):
    """A batch of per-point rows; `*clouds.operands` are the inputs of an op."""

    rows: tf.Tensor
    lengths: tf.Tensor | None = None
    ragged: tf.RaggedTensor | None = None

    @property
    def layout(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The lengths and the row splits, each empty where it does not apply."""
        splits = absent() if self.ragged is None else _int64(self.ragged.row_splits)
        return absent() if self.lengths is None else self.lengths, splits

    @property
    def operands(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        return self.rows, *self.layout

    @property
    def is_single(self) -> bool:
        """Whether this is one `[N,3]` cloud, without a batch dimension."""
        return self.ragged is None and self.rows.shape.rank == 2

    @property
    def static_batch_size(self) -> int | None:
        if self.ragged is not None:
            size = self.ragged.shape[0]
        else:
            shape = self.rows.shape
            size = None if shape.rank is None else 1 if shape.rank == 2 else shape[0]
        return None if size is None else int(size)

    def sizes(self) -> tf.Tensor:
        """The number of points in each sample, as int64 `[B]`."""
        if self.ragged is not None:
            return _int64(self.ragged.row_lengths())
        if self.lengths is not None:
            return self.lengths
        shape = tf.shape(self.rows, tf.int64)
        return tf.reshape(tf.fill(shape[:-2], shape[-2]), [-1])

    def like(self, per_point: tf.Tensor) -> tf.Tensor | tf.RaggedTensor:
        """Gives an op's per-point result the form that these clouds came in."""
        return per_point if self.ragged is None else self.ragged.with_values(per_point)


def per_sample(results: tf.Tensor, *batches: Clouds) -> tf.Tensor:
    """An op's `[B,...]` results, without the batch axis if no cloud came with one."""
    ranks = [3 if batch.ragged is not None else batch.rows.shape.rank for batch in batches]
    if 3 in ranks:
        return results
    if None not in ranks:
        return tf.squeeze(results, 0)
    rank = tf.reduce_max([tf.rank(batch.rows) for batch in batches])
    return tf.reshape(results, tf.shape(results)[3 - rank :])


def _int64(tensor: tf.Tensor) -> tf.Tensor:
    return tensor if tensor.dtype == tf.int64 else tf.cast(tensor, tf.int64)


def as_positions(name: str, points: Any, list_dtype: tf.DType = tf.float64) -> Any:
    """`points` as float32 or float64. Lists become `list_dtype`, and integers float64."""
    if isinstance(points, (list, tuple)):
        holds_tensors = any(map(tf.is_tensor, points))
        try:
            points = tf.stack(points) if holds_tensors else np.array(points, list_dtype.name)
        except (ValueError, TypeError, tf.errors.InvalidArgumentError) as error:
            raise ValueError(
                f"{name} must be numbers in a regular shape; for clouds of different sizes, "
                f"pass a tf.RaggedTensor ({error})"
            ) from None
    if points is None:
        raise ValueError(f"{name} must be float32 or float64, got None")
    if not isinstance(points, (tf.Tensor, tf.RaggedTensor)):
        points = tf.convert_to_tensor(points)
    if points.dtype in _POSITION_TYPES and not _was_rounded(points):
        return points
    if points.dtype.is_integer:
        return tf.cast(points, tf.float64)
    advice = (
        ". Positions this short are already rounded: pass autocast=False to the subclassed model "
        "or layer that receives them, and dtype='float32' to a layer that computes them"
    )
    got = "ones cast to 16 bits and back" if points.dtype in _POSITION_TYPES else points.dtype.name
    raise ValueError(
        f"{name} must be float32 or float64, got {got}{advice if points.dtype.is_floating else ''}"
    )


def _was_rounded(points: Any) -> bool:
    """Whether a graph shows an autocast that a later cast, or a Functional model, has hidden."""
    tensor = points.flat_values if isinstance(points, tf.RaggedTensor) else points
    if not tf.is_symbolic_tensor(tensor) or tensor.op.type != "Cast":
        return False
    short = tensor.op.inputs[0]
    is_short = short.dtype in (tf.float16, tf.bfloat16)
    return is_short and short.op.type == "Cast" and short.op.inputs[0].dtype in _POSITION_TYPES


def _as_lengths(name: str, lengths: TensorLike, rows: tf.Tensor) -> tf.Tensor:
    lengths = tf.convert_to_tensor(lengths)
    known = tf.get_static_value(lengths) if "GPU" not in lengths.device else None
    if not lengths.dtype.is_integer and lengths.shape != [0]:
        raise ValueError(f"{name} must hold integers, got {lengths.dtype.name}")
    if rows.shape.rank == 2:
        raise ValueError(f"{name} needs a [B,N,3] batch, got a single cloud {rows.shape}")
    batch, width = rows.shape.with_rank(3)[:2]
    if not lengths.shape.is_compatible_with([batch]):
        raise ValueError(f"{name} must have shape [{batch}], got {lengths.shape}")
    if known is not None and width is not None and np.any((known < 0) | (known > width)):
        raise ValueError(f"{name} must lie in [0, {width}], got {known}")
    return _int64(lengths)


def _as_clouds(name: str, points: Any, lengths_name: str, lengths: TensorLike | None) -> Clouds:
    ragged = None
    if isinstance(points, tf.RaggedTensor):
        if lengths is not None:
            raise ValueError(f"{lengths_name} is for padded batches, but {name} is ragged")
        if points.shape.rank != 3:
            raise ValueError(f"{name} must have shape [B,None,3], got {points.shape}")
        ragged = points if points.ragged_rank == 1 else _with_dense_rows(name, points)
        points = ragged.values
    shape = points.shape
    if shape.rank is not None and (shape.rank not in (2, 3) or shape[-1] not in (3, None)):
        raise ValueError(
            f"{name} must have shape [N,3], [B,N,3] or [B,None,3], "
            f"got {shape if ragged is None else ragged.shape}"
        )
    if lengths is not None:
        lengths = _as_lengths(lengths_name, lengths, points)
    return Clouds(points, lengths, ragged)


def _with_dense_rows(name: str, points: tf.RaggedTensor) -> tf.RaggedTensor:
    """`tf.ragged.constant` makes the coordinate axis ragged too, unless told otherwise."""
    widths = points.values.row_lengths()
    three = tf.constant(3, widths.dtype)
    check = tf.debugging.assert_equal(widths, three, f"{name} must have 3 coordinates a point")
    with tf.control_dependencies([check]):
        return points.with_values(tf.reshape(points.flat_values, [-1, 3]))


def as_clouds(*arguments: tuple[str, CloudLike, str, TensorLike | None]) -> list[Clouds]:
    """Checks clouds that go into one op, and gives them the widest of their types.

    Each argument is `(name, points, name of the lengths, lengths or None)`.
    """
    positions = [
        points if isinstance(points, (list, tuple)) else as_positions(name, points)
        for name, points, _, _ in arguments
    ]
    dtypes = [points.dtype for points in positions if not isinstance(points, (list, tuple))]
    dtype = tf.float32 if dtypes and tf.float64 not in dtypes else tf.float64
    batches = []
    for (name, _, lengths_name, lengths), given in zip(arguments, positions, strict=True):
        points = as_positions(name, given, dtype) if isinstance(given, (list, tuple)) else given
        if isinstance(given, (list, tuple)) and points.shape[-1] == 0:
            # Lists without a point do not show the coordinates' axis.
            points = tf.reshape(points, [*points.shape, 3])
        if points.dtype != dtype:
            points = tf.cast(points, dtype)
        batches.append(_as_clouds(name, points, lengths_name, lengths))
    sizes = [batch.static_batch_size for batch in batches]
    if len(set(sizes) - {None}) > 1:
        names = " and ".join(name for name, *_ in arguments)
        raise ValueError(f"{names} must have the same batch size, got {sizes}")
    return batches


def as_values(name: str, values: CloudLike, lengths: TensorLike | None) -> Clouds:
    """Checks per-point values of any type: `[N,C]`, `[B,N,C]` or ragged `[B,None,C]`."""
    if isinstance(values, tf.RaggedTensor):
        if lengths is not None:
            raise ValueError(f"lengths is for padded batches, but {name} is ragged")
        if values.shape.rank != 3:
            raise ValueError(f"{name} must have shape [B,None,C], got {values.shape}")
        if values.ragged_rank > 1:
            values = values.with_values(_with_equal_rows(name, values.values))
        return Clouds(values.values, None, values)
    values = tf.convert_to_tensor(values)
    if values.shape.rank not in (None, 2, 3):
        raise ValueError(f"{name} must have shape [N,C], [B,N,C] or [B,None,C], got {values.shape}")
    return Clouds(values, None if lengths is None else _as_lengths("lengths", lengths, values))


def _with_equal_rows(name: str, rows: tf.RaggedTensor) -> tf.Tensor:
    dense = rows.to_tensor()
    message = f"{name} must have as many channels at every point"
    check = tf.debugging.assert_equal(tf.size(dense), tf.size(rows.flat_values), message)
    with tf.control_dependencies([check]):
        return tf.identity(dense)
