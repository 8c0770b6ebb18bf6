"""Reads per-point values at indices, or between points."""

from typing import Any

import tensorflow as tf

from voxelflow._clouds import CloudLike, Clouds, TensorLike, absent, as_values
from voxelflow._library import raw_ops
from voxelflow.ops.neighbors import as_count, points_and_queries
from voxelflow.ops.segments import weight_dtype, weighted_sum

__all__ = ["gather_points", "knn_interpolate"]

_LEAST_SQUARE = 1e-16


def gather_points(
    values: CloudLike, idx: TensorLike, lengths: TensorLike | None = None
) -> tf.Tensor | tf.RaggedTensor:
    """`out[b,...] = values[b,idx[b,...]]`; an index of -1 gives zeros and no gradient.

    Args:
        values: `[N,C]`, `[B,N,C]` or ragged `[B,None,C]`; floats, int32, int64, uint8 or bool.
        idx: Indices within the sample, as `knn`, `ball_query` and `farthest_point_sample` give
            them: any shape for `[N,C]` values, else `[B,...]` or ragged `[B,None,...]`.
        lengths: `[B]`, the number of real points in each sample of padded `values`.

    Returns:
        The form of `idx`, followed by `C`.

    >>> vf.gather_points([[1.0, 2.0], [3.0, 4.0]], [1, -1]).numpy()
    array([[3., 4.],
           [0., 0.]], dtype=float32)
    """
    source, idx = as_values("values", values, lengths), _as_indices(idx)
    if isinstance(idx, tf.RaggedTensor):
        flat = idx.flat_values
        splits = idx.row_splits
        for inner in idx.nested_row_splits[1:]:
            splits = tf.gather(inner, splits)
        table = tf.reshape(flat, [_size(flat, 0), _product(flat, 1)])
        rows = _point_rows(source, table, tf.cast(splits, tf.int64))
        return idx.with_flat_values(_take(source.rows, rows, flat))
    if source.is_single:
        table = tf.reshape(idx, [1, -1])
    elif idx.shape.rank == 0 or not idx.shape[:1].is_compatible_with([source.static_batch_size]):
        raise ValueError(f"idx must have shape [B={source.static_batch_size},...], got {idx.shape}")
    else:
        table = tf.reshape(idx, [_size(idx, 0), 1, _product(idx, 1)])
    return _take(source.rows, _point_rows(source, table, absent()), idx)


def knn_interpolate(
    values: CloudLike,
    points: CloudLike,
    queries: CloudLike,
    k: int = 3,
    lengths: TensorLike | None = None,
    query_lengths: TensorLike | None = None,
) -> tf.Tensor | tf.RaggedTensor:
    """Carries values from points to queries, as a weighted mean over the `k` nearest points.

    `out = sum_s w_s * values[idx_s] / sum_s w_s`, with `w_s = 1 / max(squared distance, 1e-16)`.
    A query without neighbours gets zeros. Gradients reach the values and both clouds.

    Args:
        values: Floats in the form of `points`, with `C` in place of 3.
        points: `[N,3]`, `[B,N,3]` or ragged `[B,None,3]`; float32 or float64.
        queries: The same for `M` points. The two forms may differ.
        k: The number of neighbours.
        lengths: `[B]`, the number of real points in each sample of a padded `points`.
        query_lengths: The same for `queries`.

    Returns:
        The form of `queries`, with `C` in place of 3.

    >>> vf.knn_interpolate([[0.0], [10.0]], [[0, 0, 0], [3, 0, 0]], [[1, 0, 0]]).numpy()
    array([[2.]], dtype=float32)
    """
    searched, asking = points_and_queries(points, queries, lengths, query_lengths)
    source, k = values_of(searched, "values", values), as_count("k", k)
    if not source.rows.dtype.is_floating:
        raise ValueError(f"values must be floats, got {source.rows.dtype.name}")
    dist, idx = raw_ops.voxelflow_knn(*searched.operands, *asking.operands, k=k)
    rows = tf.reshape(_point_rows(source, idx, asking.layout[1]), [-1, k])
    dist = tf.maximum(tf.reshape(dist, [-1, k]), tf.constant(_LEAST_SQUARE, dist.dtype))
    # A common factor changes nothing, and keeps the weights' derivatives from overflowing.
    weights = tf.stop_gradient(dist[:, :1]) / dist
    weights /= tf.reduce_sum(weights, 1, keepdims=True)
    result = weighted_sum(_flat(source.rows), rows, weights)
    return asking.like(tf.reshape(result, _shape(idx, source.rows, drop=1)))


def values_of(clouds: Clouds, name: str, values: CloudLike) -> Clouds:
    """Checks that `values` has a row for each point of `clouds`, and gives it their lengths."""
    source = as_values(name, values, None)
    same_form = (source.ragged is None) == (clouds.ragged is None)
    if not same_form or not source.rows.shape[:-1].is_compatible_with(clouds.rows.shape[:-1]):
        given, expected = (side.like(side.rows).shape for side in (source, clouds))
        raise ValueError(
            f"{name} must have a row for each of the points {expected}, got {given} "
            f"(flat: {clouds.rows.shape} and {source.rows.shape})"
        )
    if clouds.ragged is not None:
        sizes = source.layout[1], clouds.layout[1]
    elif not (
        source.rows.shape[:-1].is_fully_defined() and clouds.rows.shape[:-1].is_fully_defined()
    ):
        sizes = tf.shape(source.rows)[:-1], tf.shape(clouds.rows)[:-1]
    else:
        return source._replace(lengths=clouds.lengths)
    check = tf.debugging.assert_equal(*sizes, f"{name} must have a row for each of the points")
    with tf.control_dependencies([check]):
        return clouds._replace(rows=tf.identity(source.rows))


def _as_indices(idx: TensorLike) -> Any:
    if not isinstance(idx, tf.RaggedTensor):
        idx = tf.convert_to_tensor(
            idx, dtype_hint=tf.int32 if isinstance(idx, list) and not idx else None
        )
    if idx.dtype == tf.int32:
        return idx
    if not idx.dtype.is_integer:
        raise ValueError(f"idx must hold integers, got {idx.dtype.name}")
    # An index past int32 must be refused, not wrapped around.
    return tf.ragged.map_flat_values(tf.saturate_cast, idx, tf.int32)


def _point_rows(source: Clouds, idx: tf.Tensor, idx_splits: tf.Tensor) -> tf.Tensor:
    return raw_ops.voxelflow_point_rows(*source.operands, idx, idx_splits)


def _take(values: tf.Tensor, rows: tf.Tensor, idx: tf.Tensor) -> tf.Tensor:
    flat, rows = _flat(values), tf.reshape(rows, [-1, 1])
    if values.dtype.is_floating:
        taken = weighted_sum(flat, rows, tf.ones_like(rows, weight_dtype(values.dtype)))
    else:
        taken = tf.gather(tf.pad(flat, [[1, 0], [0, 0]]), tf.bitcast(rows, tf.int32) + 1)
    return tf.reshape(taken, _shape(idx, values))


def _size(tensor: tf.Tensor, axis: int) -> Any:
    known = tensor.shape[axis] if tensor.shape.rank else None
    return tf.shape(tensor)[axis] if known is None else known


def _product(tensor: tf.Tensor, first: int, end: int | None = None) -> Any:
    known = tensor.shape[first:end].num_elements() if tensor.shape.rank is not None else None
    return tf.reduce_prod(tf.shape(tensor)[first:end]) if known is None else known


def _flat(values: tf.Tensor) -> tf.Tensor:
    if values.shape.rank == 2:
        return values
    return tf.reshape(values, [_product(values, 0, -1), _size(values, -1)])


def _shape(idx: tf.Tensor, values: tf.Tensor, drop: int = 0) -> Any:
    """The shape of `idx` without its last `drop` axes, and then the channels of `values`."""
    if idx.shape.rank is None:
        return tf.concat([tf.shape(idx)[: tf.rank(idx) - drop], [_size(values, -1)]], 0)
    return [*(_size(idx, axis) for axis in range(idx.shape.rank - drop)), _size(values, -1)]


tf.no_gradient("VoxelflowPointRows")
