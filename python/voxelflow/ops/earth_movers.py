"""The earth mover's distance between clouds of equal size."""

from typing import Any

import tensorflow as tf

from voxelflow._clouds import CloudLike, Clouds, TensorLike, as_clouds, per_sample
from voxelflow._library import raw_ops
from voxelflow.ops.cloud_sum import cloud_sum
from voxelflow.ops.neighbors import Neighbors, pulls

__all__ = ["earth_movers_distance", "earth_movers_matching"]


@tf.autograph.experimental.do_not_convert
def earth_movers_distance(
    xyz1: CloudLike,
    xyz2: CloudLike,
    tolerance: float = 0.01,
    lengths: TensorLike | None = None,
    query_lengths: TensorLike | None = None,
) -> tf.Tensor:
    """The mean distance of a one-to-one matching that is within `tolerance` of the best.

    With `best = min over permutations p of mean_i |xyz1[i] - xyz2[p(i)]|`, the result lies in
    `[best, (1 + tolerance) * best]`. The gradient is that of the matching that was found, and is 0
    for a pair at distance 0. An empty sample gives 0, and a point that is not finite makes its
    sample NaN.

    Args:
        xyz1: `[N,3]`, `[B,N,3]` or ragged `[B,None,3]`; float32 or float64.
        xyz2: The same, with as many points in each sample. The two forms may differ.
        tolerance: Relative, from 1e-6 to 1e6.
        lengths: `[B]`, the number of real points in each sample, for whichever cloud is padded.
        query_lengths: The same for `xyz2` alone.

    Returns:
        `[B]`, or a scalar for two `[N,3]` clouds.

    >>> vf.earth_movers_distance([[[0, 0, 0], [5, 0, 0]]], [[[4, 0, 0], [0, 2, 0]]]).numpy()
    array([1.5])
    """
    a, b = _pair(xyz1, xyz2, lengths, query_lengths)
    return per_sample(earth_movers_of_clouds(a, b, tolerance), a, b)


@tf.autograph.experimental.do_not_convert
def earth_movers_matching(
    xyz1: CloudLike,
    xyz2: CloudLike,
    tolerance: float = 0.01,
    lengths: TensorLike | None = None,
    query_lengths: TensorLike | None = None,
) -> Neighbors:
    """The matching behind `earth_movers_distance`, which has the same arguments.

    Returns:
        `dist, idx`, in the form of `xyz1` without the last dimension: the unsquared, differentiable
        distance from each point to its partner, and the partner's index. Padding gives 0 and -1.

    >>> vf.earth_movers_matching([[0, 0, 0], [5, 0, 0]], [[4, 0, 0], [0, 2, 0]]).idx.numpy()
    array([1, 0], dtype=int32)
    """
    a, b = _pair(xyz1, xyz2, lengths, query_lengths)
    return Neighbors(*map(a.like, _match(a, b, tolerance)))


def as_tolerance(tolerance: Any) -> float:
    try:
        if 1e-6 <= float(tolerance) <= 1e6:
            return float(tolerance)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"tolerance must be a constant from 1e-6 to 1e6, got {tolerance!r}")


def _pair(xyz1: CloudLike, xyz2: CloudLike, lengths: Any, query_lengths: Any) -> list[Clouds]:
    """The two clouds have equal sizes, so one vector of lengths serves both."""
    second = "query_lengths", query_lengths
    if query_lengths is None and not isinstance(xyz2, tf.RaggedTensor):
        second = "lengths", lengths
        lengths = None if isinstance(xyz1, tf.RaggedTensor) else lengths
    return as_clouds(("xyz1", xyz1, "lengths", lengths), ("xyz2", xyz2, *second))


def earth_movers_of_clouds(a: Clouds, b: Clouds, tolerance: float) -> tf.Tensor:
    return cloud_sum(_match(a, b, tolerance)[0], a, mean=True)


def _match(a: Clouds, b: Clouds, tolerance: float) -> Any:
    tolerance = as_tolerance(tolerance)
    if all(
        side.lengths is None and side.ragged is None and side.rows.shape.rank for side in (a, b)
    ):
        sizes = a.rows.shape[-2], b.rows.shape[-2]
        if None not in sizes and sizes[0] != sizes[1]:
            raise ValueError(
                f"xyz1 and xyz2 must have the same number of points, got {sizes[0]} and {sizes[1]}"
            )
    return raw_ops.voxelflow_earth_movers_match(*a.operands, *b.operands, tolerance=tolerance)


@tf.RegisterGradient("VoxelflowEarthMoversMatch")
def _match_grad(op: tf.Operation, grad: tf.Tensor, _: Any) -> list[Any]:
    """Each point of `xyz1` is a query with one neighbour."""
    inputs, (dist, idx) = list(op.inputs), op.outputs
    clouds = inputs[3:] + inputs[:3]
    grad_squares = tf.math.divide_no_nan(grad, 2 * dist)
    grads = pulls(clouds, clouds[::3], tf.expand_dims(idx, -1), tf.expand_dims(grad_squares, -1))
    return grads[3:] + grads[:3]
