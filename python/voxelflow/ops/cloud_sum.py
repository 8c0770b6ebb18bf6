"""Per-sample sums that do not depend on the thread count."""

from typing import Any

import tensorflow as tf

from voxelflow._clouds import Clouds
from voxelflow._library import raw_ops


def cloud_sum(values: tf.Tensor, clouds: Clouds, *, mean: bool, roots: bool = False) -> tf.Tensor:
    """The `[B]` sums or means of one value for each point of `clouds`; 0 for an empty sample.

    With `roots` it takes the values' square roots, whose derivatives at 0 are 0.
    """
    return raw_ops.voxelflow_cloud_sum(values, *clouds.layout, mean=mean, roots=roots)


@tf.RegisterGradient("VoxelflowCloudSum")
def _cloud_sum_grad(op: tf.Operation, grad: tf.Tensor) -> list[Any]:
    mean, roots = op.get_attr("mean"), op.get_attr("roots")
    return [raw_ops.voxelflow_cloud_sum_grad(*op.inputs, grad, mean=mean, roots=roots), None, None]


@tf.RegisterGradient("VoxelflowCloudSumGrad")
def _cloud_sum_grad_grad(op: tf.Operation, grad: tf.Tensor) -> list[Any]:
    values, *layout, _ = op.inputs
    to_values = None
    if op.get_attr("roots"):
        usable = (values > 0) & (values < float("inf"))
        safe = tf.where(usable, values, tf.ones_like(values))
        grad = tf.where(usable, grad, tf.zeros_like(grad))
        to_values = tf.where(usable, grad * op.outputs[0] / (-2 * safe), tf.zeros_like(grad))
        grad /= 2 * tf.sqrt(safe)
    sums = raw_ops.voxelflow_cloud_sum(grad, *layout, mean=op.get_attr("mean"))
    return [to_values, None, None, sums]
