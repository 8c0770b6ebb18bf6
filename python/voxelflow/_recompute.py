"""Lets a graph's backward pass compute a cheap tensor again, instead of holding it until then."""

import tensorflow as tf

from voxelflow._library import raw_ops

# An attribute of each tensor that allows it: None at first, then the tensor's second computation.
_AGAIN = "_voxelflow_again"


def allow_recomputing(tensor: tf.Tensor) -> None:
    """Only for a tensor that no caller can watch, since second derivatives then bypass it."""
    if tf.is_symbolic_tensor(tensor):
        vars(tensor)[_AGAIN] = None


def recomputed(tensor: tf.Tensor, after: tf.Tensor) -> tf.Tensor:
    """The same value, computed once `after` exists if that is allowed and saves memory."""
    if not hasattr(tensor, _AGAIN) or tensor.graph is not tf.compat.v1.get_default_graph():
        return tensor
    op, marks = tensor.op, vars(tensor)
    if marks[_AGAIN] is None:
        with tf.control_dependencies([after]):
            if op.type == "ConcatV2":
                *parts, axis = op.inputs
                marks[_AGAIN] = tf.concat([recomputed(part, after) for part in parts], axis)
            # With a residual, the gradient of the normalisation holds the output anyway.
            elif op.type == "VoxelflowNormalize" and op.inputs[7].shape.rank == 1:
                options = {name: op.get_attr(name) for name in ("relu", "groups", "synchronized")}
                marks[_AGAIN] = raw_ops.voxelflow_normalize(*op.inputs, **options)
    return tensor if marks[_AGAIN] is None else marks[_AGAIN]
