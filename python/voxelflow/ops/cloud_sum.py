"""Per-sample sums that do not depend on the thread count."""

from typing import Any

import tensorflow as tf

from voxelflow._clouds import Clouds
from voxelflow._library import raw_ops


def cloud_sum(values: tf.Tensor, clouds: Clouds, *, mean: bool) -> tf.Tensor:
    """The `[B]` sums or means of one value for each point of `clouds`; 0 for an empty sample."""
    return raw_ops.voxelflow_cloud_sum(values, *clouds.layout, mean=mean)


@tf.RegisterGradient("VoxelflowCloudSum")
def _cloud_sum_grad(op: tf.Operation, grad: tf.Tensor) -> list[Any]:
    spread = raw_ops.voxelflow_cloud_sum_grad(*op.inputs, grad, mean=op.get_attr("mean"))
    return [spread, None, None]


@tf.RegisterGradient("VoxelflowCloudSumGrad")
def _cloud_sum_grad_grad(op: tf.Operation, grad: tf.Tensor) -> list[Any]:
    sums = raw_ops.voxelflow_cloud_sum(grad, *op.inputs[1:3], mean=op.get_attr("mean"))
    return [None, None, None, sums]
