"""Refuses integer tensors that differ, eagerly and in graphs."""

from typing import Any

import numpy as np
import tensorflow as tf


def check_equal(given: tf.Tensor, expected: tf.Tensor, message: str) -> list[Any]:
    """Raises a ValueError if it can, and otherwise gives a graph's asserts."""
    if tf.executing_eagerly():
        if not np.array_equal(given, expected):
            raise ValueError(message)
        return []
    equal = tf.raw_ops.Equal(x=given, y=expected, incompatible_shape_error=False)
    same = tf.reduce_all(equal) & tf.equal(tf.size(given), tf.size(expected))
    return [tf.debugging.Assert(same, [message])]
