"""The earth mover's distance between clouds of equal size."""

import math
from typing import Any

import tensorflow as tf

from voxelflow._clouds import CloudLike, Clouds, TensorLike, as_clouds
from voxelflow._library import raw_ops
from voxelflow.ops.cloud_sum import cloud_sum
from voxelflow.ops.neighbors import Neighbors, pulls

__all__ = ["earth_movers_distance", "earth_movers_matching"]


def earth_movers_distance(
    xyz1: CloudLike,
    xyz2: CloudLike,
    tolerance: float = 0.01,
    lengths1: TensorLike | None = None,
    lengths2: TensorLike | None = None,
) -> tf.Tensor:
    """The mean distance of a one-to-one matching that is within `tolerance` of the best.

    With `best = min over permutations p of mean_i |xyz1[i] - xyz2[p(i)]|`, the result lies in
    `[best, (1 + tolerance) * best]`. The gradient is that of the matching that was found, and is 0
    for a pair at distance 0. An empty sample gives 0, and a point that is not finite makes its
    sample NaN.

    Args:
        xyz1: `[N,3]`, `[B,N,3]` or ragged `[B,None,3]`; float32 or float64.
        xyz2: The same, with as many points in each sample. The two forms may differ.
        tolerance: Relative, and at least 1e-6.
        lengths1: `[B]`, the number of real points in each sample of a padded `xyz1`.
        lengths2: The same for `xyz2`.

    Returns:
        `[B]`, or a scalar for two `[N,3]` clouds.

    >>> vf.earth_movers_distance([[[0, 0, 0], [5, 0, 0]]], [[[4, 0, 0], [0, 2, 0]]]).numpy()
    array([1.5])
    """
    a, b = as_clouds(("xyz1", xyz1, "lengths1", lengths1), ("xyz2", xyz2, "lengths2", lengths2))
    distances = earth_movers_of_clouds(a, b, tolerance)
    return tf.reshape(distances, []) if a.is_single and b.is_single else distances


def earth_movers_matching(
    xyz1: CloudLike,
    xyz2: CloudLike,
    tolerance: float = 0.01,
    lengths1: TensorLike | None = None,
    lengths2: TensorLike | None = None,
) -> Neighbors:
    """The matching behind `earth_movers_distance`, which has the same arguments.

    Returns:
        `dist, idx`, in the form of `xyz1` without the last dimension: the unsquared, differentiable
        distance from each point to its partner, and the partner's index. Padding gives 0 and -1.

    >>> vf.earth_movers_matching([[0, 0, 0], [5, 0, 0]], [[4, 0, 0], [0, 2, 0]]).idx.numpy()
    array([1, 0], dtype=int32)
    """
    a, b = as_clouds(("xyz1", xyz1, "lengths1", lengths1), ("xyz2", xyz2, "lengths2", lengths2))
    return Neighbors(*map(a.like, _match(a, b, tolerance)))


def check_tolerance(tolerance: float) -> None:
    if not 1e-6 <= tolerance < math.inf:
        raise ValueError(f"tolerance must be finite and at least 1e-6, got {tolerance}")


def earth_movers_of_clouds(a: Clouds, b: Clouds, tolerance: float) -> tf.Tensor:
    return cloud_sum(_match(a, b, tolerance)[0], a, mean=True)


def _match(a: Clouds, b: Clouds, tolerance: float) -> Any:
    check_tolerance(tolerance)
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
