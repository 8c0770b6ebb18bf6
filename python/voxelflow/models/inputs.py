"""The forms in which `(points, features)` reach a model."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from voxelflow._clouds import as_positions, as_values
from voxelflow.layers.sparse_base import restored
from voxelflow.ops.grid import holds_grid


class Float64Bits(NamedTuple):
    """Keras rounds every float in arrays that it batches itself, but leaves integers alone."""

    bits: Any


def is_cloud(inputs: Any) -> bool:
    """Whether this is `(points, features)`, perhaps with the lengths of a padded batch."""
    return type(inputs) in (tuple, list) and len(inputs) in (2, 3) and not holds_grid(inputs[1])


def as_inputs(inputs: Any) -> Any:
    """A cloud as a tuple of tensors with a known channel count; anything else as it was."""
    if not is_cloud(inputs):
        return restored(inputs)
    points, features, *lengths = inputs
    if isinstance(points, Float64Bits):
        points = bitcast(points.bits, "float64")
    elif isinstance(points, list):
        points = as_positions("points", points)
    if isinstance(features, tf.RaggedTensor) and features.ragged_rank == 2:
        # `tf.ragged.constant` makes the channel axis ragged too, unless told otherwise.
        features = as_values("features", features, None).ragged
    parts = points, features, *lengths
    return tuple(tf.convert_to_tensor(x) if isinstance(x, (list, np.ndarray)) else x for x in parts)


def bitcast(points: Any, dtype: str) -> Any:
    if isinstance(points, keras.KerasTensor):
        return keras.KerasTensor(points.shape, dtype)
    if isinstance(points, tf.RaggedTensor):
        return points.with_flat_values(tf.bitcast(points.flat_values, dtype))
    return tf.bitcast(points, dtype)


def feature_channels(input_shape: Any) -> int:
    """The channel count, from the shapes of `(points, features)`."""
    shape = input_shape[1] if len(input_shape) in (2, 3) else None
    if not isinstance(shape, (tuple, list)) or not shape or isinstance(shape[0], (tuple, list)):
        raise ValueError(f"the input must be (points, features), got shapes {input_shape}")
    if tuple(shape) == tuple(input_shape[0])[:-1]:
        return 1
    if len(shape) < 2 or shape[-1] is None:
        raise ValueError(
            f"features must have a last axis of known size for the channels, got {tuple(shape)}"
        )
    return int(shape[-1])


def check_channels(cloud: Any, channels: int) -> None:
    points, features = (tf.TensorShape(x.shape) for x in cloud[:2])
    has_no_channel_axis = channels == 1 and features.is_compatible_with(points[:-1])
    if not (has_no_channel_axis or features[-1:].is_compatible_with([channels])):
        raise ValueError(f"features must have {channels} channels, got shape {features}")


def flat_rows(rows: Any, one_hot_classes: int | None = None) -> Any:
    """Labels or weights, flat or in the form of the points, as one row for each point."""
    if rows is None or isinstance(rows, tf.RaggedTensor):
        return getattr(rows, "values", None)
    rows = tf.convert_to_tensor(rows)
    if rows.shape.rank == 3:
        return tf.reshape(rows, [-1, rows.shape[2]])
    if one_hot_classes and rows.dtype.is_floating and rows.shape[1:] == [one_hot_classes]:
        return rows
    return tf.reshape(rows, [-1])


def class_weighted(
    labels: Any, weights: Any, class_weight: Mapping[int, float], classes: int
) -> Any:
    """Each point's weight times that of its class, which is 1 unless given. The result is flat."""
    if not set(class_weight) <= set(range(classes)):
        raise ValueError(
            f"class_weight's keys must lie in [0, {classes}), got {list(class_weight)}"
        )
    labels, weights = flat_rows(labels, classes), flat_rows(weights)
    labels = tf.argmax(labels, 1) if labels.shape[1:] == [classes] else tf.reshape(labels, [-1])
    # The last entry is for labels outside the classes, which a loss may ignore.
    table = tf.constant([float(class_weight.get(label, 1)) for label in range(classes + 1)])
    labels = tf.cast(labels, tf.int64)
    factors = tf.gather(table, tf.where(labels < 0, np.int64(classes), tf.minimum(labels, classes)))
    return factors if weights is None else tf.cast(weights, factors.dtype) * factors


def by_sample(points: Any, rows: Any, one_hot_classes: int | None = None) -> Any:
    """Flat labels or weights in the form of a batch of points, so that they are split with it."""
    if rows is None or isinstance(rows, tf.RaggedTensor):
        return rows
    rows = flat_rows(rows, one_hot_classes)
    is_ragged = isinstance(points, tf.RaggedTensor)
    count = (points.values if is_ragged else points).shape[: 1 if is_ragged else 2].num_elements()
    if not rows.shape[:1].is_compatible_with([count]):
        raise ValueError(
            f"labels and weights must have a row for each of {count} points, got {rows.shape[0]}"
        )
    if is_ragged:
        return points.with_values(rows)
    return tf.reshape(rows, [tf.shape(points)[0], tf.shape(points)[1], *rows.shape[1:]])


def with_empty_samples(batch: Any, multiple: int) -> Any:
    """Appends empty samples to a nest of ragged tensors, up to a multiple of this many."""

    def padded(rows: tf.RaggedTensor) -> tf.RaggedTensor:
        spare = tf.repeat(rows.row_splits[-1:], -rows.nrows() % multiple)
        splits = tf.concat([rows.row_splits, spare], 0)
        return tf.RaggedTensor.from_row_splits(rows.values, splits, validate=False)

    return tf.nest.map_structure(padded, batch)
