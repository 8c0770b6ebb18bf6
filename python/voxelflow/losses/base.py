"""What the losses between clouds share."""

from typing import Any

import keras
import tensorflow as tf

from voxelflow._clouds import CloudLike, Clouds, as_clouds


def target_and_prediction(y_true: CloudLike, y_pred: CloudLike) -> list[Clouds]:
    return as_clouds(("y_true", y_true, "", None), ("y_pred", y_pred, "", None))


def sample_weights(target: Clouds, sample_weight: Any, dtype: str) -> tf.Tensor:
    """The `[B]` weights, with 0 for a sample whose target is empty."""
    weights = tf.cast(target.sizes() > 0, dtype)
    if sample_weight is None:
        return weights
    return weights * tf.reshape(tf.cast(sample_weight, dtype), [-1])


def _is_full(target: Clouds) -> bool:
    """Whether the shape alone shows that there are samples, and that each has points."""
    return target.ragged is None and bool(target.rows.shape.num_elements())


def _samples_per_kept(kept: tf.Tensor) -> tf.Tensor:
    """Turns Keras's mean over a replica's samples into one over all replicas' kept samples."""
    count = tf.reduce_sum(kept)
    replica = tf.distribute.get_replica_context()
    if replica is not None and replica.num_replicas_in_sync > 1:
        count = replica.all_reduce("MEAN", count)
    return tf.math.divide_no_nan(tf.cast(tf.size(kept), kept.dtype), count)


class _Reduction(keras.losses.Loss):
    """Keras's weighting, reduction and scaling across replicas, for ready per-sample values."""

    def call(self, _: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        return values


class CloudLoss(keras.losses.Loss):
    """A loss that never casts positions, and leaves out a sample whose target is empty."""

    def distances(self, target: Clouds, prediction: Clouds) -> tf.Tensor:
        """The `[B]` values of the loss."""
        raise NotImplementedError

    def call(self, y_true: CloudLike, y_pred: CloudLike) -> tf.Tensor:
        return self._per_sample(*target_and_prediction(y_true, y_pred))

    @tf.autograph.experimental.do_not_convert
    def __call__(self, y_true: CloudLike, y_pred: CloudLike, sample_weight: Any = None) -> Any:
        # Keras's own __call__ would cast both clouds to the loss's dtype.
        target, prediction = target_and_prediction(y_true, y_pred)
        values = tf.cast(self._per_sample(target, prediction), self.dtype)
        averages = self.reduction in ("mean", "sum_over_batch_size")
        if (
            averages
            and sample_weight is None
            and _is_full(target)
            and not tf.distribute.has_strategy()
        ):
            # Eagerly, the general path takes longer than the search.
            return tf.reduce_mean(values, 0)
        weights = sample_weights(target, sample_weight, self.dtype)
        if averages:
            weights *= _samples_per_kept(sample_weights(target, None, self.dtype))
        return _Reduction(self.name, self.reduction, self.dtype)(values, values, weights)

    def _per_sample(self, target: Clouds, prediction: Clouds) -> tf.Tensor:
        distances = self.distances(target, prediction)
        if _is_full(target):
            return distances
        return tf.where(target.sizes() > 0, distances, tf.zeros_like(distances))
