"""Keras metrics between clouds."""

from typing import Any

import keras
import tensorflow as tf

from voxelflow._clouds import CloudLike, Clouds
from voxelflow.layers.base import serializable
from voxelflow.losses.base import sample_weights, target_and_prediction
from voxelflow.ops.cloud_sum import cloud_sum
from voxelflow.ops.nn_distance import nearest_squares

__all__ = ["FScore"]


@serializable
class FScore(keras.metrics.Mean):
    """`2PR / (P + R)` of each sample, averaged over the samples whose target has points.

    Precision `P` is the share of predicted points closer than `threshold` to the target, and recall
    `R` the share of target points closer than that to the prediction. Distances are not squared.

    Args:
        threshold: A positive distance.
        **kwargs: `name` and `dtype`, as for any Keras metric.

    >>> metric = vf.metrics.FScore(threshold=0.5)
    >>> round(float(metric([[[0, 0, 0], [9, 0, 0]]], [[[0, 0, 0.1]]])), 3)
    0.667
    """

    def __init__(self, threshold: float, **kwargs: Any) -> None:
        super().__init__(**{"name": "f_score", **kwargs})
        if not threshold > 0:
            raise ValueError(f"threshold must be positive, got {threshold}")
        self.threshold = float(threshold)
        # Tells callbacks such as EarlyStopping that more is better.
        self._direction = "up"

    @tf.autograph.experimental.do_not_convert
    def update_state(self, y_true: CloudLike, y_pred: CloudLike, sample_weight: Any = None) -> None:
        target, prediction = target_and_prediction(y_true, y_pred)
        to_prediction, to_target = nearest_squares(target, prediction)
        recall = self._share_within(to_prediction, target)
        precision = self._share_within(to_target, prediction)
        scores = tf.math.divide_no_nan(2 * precision * recall, precision + recall)
        super().update_state(scores, sample_weights(target, sample_weight, self.dtype))

    def _share_within(self, squares: tf.Tensor, clouds: Clouds) -> tf.Tensor:
        within = tf.less(tf.sqrt(squares), self.threshold)
        return cloud_sum(tf.cast(within, squares.dtype), clouds, mean=True)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "threshold": self.threshold}
