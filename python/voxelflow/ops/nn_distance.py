"""Nearest-neighbour and Chamfer distances."""

import contextlib
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import tensorflow as tf

from voxelflow._clouds import CloudLike, Clouds, TensorLike, absent, as_clouds, per_sample
from voxelflow._library import raw_ops
from voxelflow.ops.cloud_sum import cloud_sum

__all__ = ["chamfer_distance", "nn_distance"]

PointReduction: TypeAlias = Literal["mean", "sum"]


class NearestNeighbors(NamedTuple):
    dist1: tf.Tensor | tf.RaggedTensor
    idx1: tf.Tensor | tf.RaggedTensor
    dist2: tf.Tensor | tf.RaggedTensor
    idx2: tf.Tensor | tf.RaggedTensor


@tf.autograph.experimental.do_not_convert
def nn_distance(
    xyz1: CloudLike,
    xyz2: CloudLike,
    lengths1: TensorLike | None = None,
    lengths2: TensorLike | None = None,
) -> NearestNeighbors:
    """Finds each point's nearest neighbour in the other cloud, exactly.

    `dist1[b,i] = min_j |xyz1[b,i] - xyz2[b,j]|^2`, and `idx1[b,i]` is the lowest such `j`.
    `dist2` and `idx2` go the other way. Padding gives 0 and -1. A point with nothing to match gives
    +inf and -1. A point that is not finite gives NaN and -1, and is nobody's neighbour.

    Args:
        xyz1: `[N,3]`, `[B,N,3]` or ragged `[B,None,3]`; float32 or float64.
        xyz2: The same for `M` points. The two forms may differ.
        lengths1: `[B]`, the number of real points in each sample of a padded `xyz1`.
        lengths2: The same for `xyz2`.

    Returns:
        `dist1, idx1, dist2, idx2`, each in the form of its cloud without the last dimension.
        Distances are squared and differentiable; indices are int32 and count within the sample.

    >>> dist1, idx1, dist2, idx2 = vf.nn_distance([[0, 0, 0], [5, 0, 0]], [[4, 0, 0], [0, 2, 0]])
    >>> dist1.numpy(), idx1.numpy()
    (array([4., 1.]), array([1, 0], dtype=int32))
    """
    a, b = as_clouds(("xyz1", xyz1, "lengths1", lengths1), ("xyz2", xyz2, "lengths2", lengths2))
    dist1, idx1, dist2, idx2 = raw_ops.voxelflow_nn_distance(*a.operands, *b.operands)
    return NearestNeighbors(a.like(dist1), a.like(idx1), b.like(dist2), b.like(idx2))


@tf.autograph.experimental.do_not_convert
def chamfer_distance(
    xyz1: CloudLike,
    xyz2: CloudLike,
    lengths1: TensorLike | None = None,
    lengths2: TensorLike | None = None,
    squared: bool = True,
    point_reduction: PointReduction = "mean",
) -> tf.Tensor:
    """The Chamfer distance of each sample: `mean(dist1) + mean(dist2)` of `nn_distance`.

    One empty side gives +inf and no gradient; two give 0. A point that is not finite makes its
    sample NaN.

    Args:
        xyz1: `[N,3]`, `[B,N,3]` or ragged `[B,None,3]`; float32 or float64.
        xyz2: The same for `M` points. The two forms may differ.
        lengths1: `[B]`, the number of real points in each sample of a padded `xyz1`.
        lengths2: The same for `xyz2`.
        squared: If false, uses plain distances, whose gradient at 0 is 0.
        point_reduction: `"mean"` or `"sum"`, over the points of each direction.

    Returns:
        `[B]`, or a scalar for two `[N,3]` clouds.

    >>> vf.chamfer_distance([[[0, 0, 0], [5, 0, 0]]], [[[4, 0, 0], [0, 2, 0]]]).numpy()
    array([5.])
    """
    a, b = as_clouds(("xyz1", xyz1, "lengths1", lengths1), ("xyz2", xyz2, "lengths2", lengths2))
    return per_sample(chamfer_of_clouds(a, b, squared, point_reduction), a, b)


def check_point_reduction(point_reduction: str) -> None:
    if point_reduction not in ("mean", "sum"):
        raise ValueError(f"point_reduction must be 'mean' or 'sum', got {point_reduction!r}")


def nearest_squares(a: Clouds, b: Clouds) -> tuple[tf.Tensor, tf.Tensor]:
    dist1, _, dist2, _ = raw_ops.voxelflow_nn_distance(*a.operands, *b.operands)
    return dist1, dist2


def chamfer_of_clouds(a: Clouds, b: Clouds, squared: bool, point_reduction: str) -> tf.Tensor:
    check_point_reduction(point_reduction)
    first, second = (
        cloud_sum(squares, clouds, mean=point_reduction == "mean", roots=not squared)
        for squares, clouds in zip(nearest_squares(a, b), (a, b), strict=True)
    )
    # The + operator costs as much as the search of a small cloud.
    return tf.raw_ops.AddV2(x=first, y=second)


def zeros_if_none(grads: Sequence[Any], like: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    return [tf.zeros_like(x) if grad is None else grad for grad, x in zip(grads, like, strict=True)]


def _pulls(
    clouds: Sequence[tf.Tensor], xyz: Sequence[Any], grads: Sequence[Any], idx: Sequence[Any]
) -> list[Any]:
    """`NnDistanceGrad` at the points `xyz`, as gradients for the six inputs `clouds`."""
    first, second = raw_ops.voxelflow_nn_distance_grad(
        xyz[0], *clouds[1:3], xyz[1], *clouds[4:6], grads[0], idx[0], grads[1], idx[1]
    )
    return [first, None, None, second, None, None]


@tf.RegisterGradient("VoxelflowNnDistance")
def _nn_distance_grad(op: tf.Operation, *grads: tf.Tensor) -> list[Any]:
    clouds, outputs = list(op.inputs), op.outputs
    return _pulls(clouds, clouds[::3], zeros_if_none(grads[::2], outputs[::2]), outputs[1::2])


def _second_derivative(inputs: Sequence[tf.Tensor], tangents: Sequence[Any]) -> list[Any]:
    """`NnDistanceGrad` is linear in the points, symmetrically, and in the distances' gradients."""
    clouds, grads, idx = inputs[:6], inputs[6::2], inputs[7::2]
    tangents = zeros_if_none(tangents, clouds[::3])
    along1, along2 = raw_ops.voxelflow_nn_distance_grad_grad(
        *clouds, tangents[0], idx[0], tangents[1], idx[1]
    )
    return [*_pulls(clouds, tangents, grads, idx), along1, None, along2, None]


@tf.RegisterGradient("VoxelflowNnDistanceGrad")
def _nn_distance_grad_grad(op: tf.Operation, *tangents: tf.Tensor) -> list[Any]:
    return _second_derivative(list(op.inputs), tangents)


@tf.RegisterGradient("VoxelflowNnDistanceGradGrad")
def _nn_distance_third_derivative(op: tf.Operation, *grads: Any) -> list[Any]:
    inputs = list(op.inputs)
    clouds, tangents, idx = inputs[:6], inputs[6::2], inputs[7::2]
    weights = zeros_if_none(grads, op.outputs)
    along1, along2 = _pulls(clouds, clouds[::3], weights, idx)[::3]
    return [*_pulls(clouds, tangents, weights, idx), along1, None, along2, None]


def _dense_nn_distance_grad(op: tf.Operation, *grads: tf.Tensor) -> list[Any]:
    grad1, grad2 = zeros_if_none(grads[::2], op.outputs[::2])
    return list(raw_ops.nn_distance_grad(*op.inputs, grad1, op.outputs[1], grad2, op.outputs[3]))


def _dense_nn_distance_grad_grad(op: tf.Operation, *tangents: tf.Tensor) -> list[Any]:
    xyz1, xyz2, *rest = op.inputs
    dense = absent(), absent()
    grads = _second_derivative([xyz1, *dense, xyz2, *dense, *rest], tangents)
    return [grads[0], grads[3], *grads[6:]]


# A program's own wrapper for these two ops may have registered their gradients already.
with contextlib.suppress(KeyError):
    tf.RegisterGradient("NnDistance")(_dense_nn_distance_grad)
with contextlib.suppress(KeyError):
    tf.RegisterGradient("NnDistanceGrad")(_dense_nn_distance_grad_grad)
