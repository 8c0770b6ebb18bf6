"""Input pipelines for point clouds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from voxelflow._clouds import as_positions

__all__ = ["batch_clouds"]


def batch_clouds(
    dataset: tf.data.Dataset | Sequence[Any], batch_size: int, ignore_class: int | None = None
) -> tf.data.Dataset:
    """Batches labelled clouds of any sizes for `model.fit`.

    Args:
        dataset: A `tf.data.Dataset`, or a list, of `(points, features, labels)` or
            `((points, features), labels)`, with shapes `[N,3]`, `[N,C]` and `[N]`. One more item
            gives each point's weight. `(points, features)` alone is for `model.predict`.
        batch_size: Clouds in a batch. The last batch may have fewer.
        ignore_class: Points with this label get weight 0, and label 0, which every loss accepts.

    Returns:
        A dataset of `((points, features), labels, weights)`. The first two are ragged, and the
        others are flat, `[P]`, like the logits of `vf.models.MinkUNet`. Score with
        `compile(weighted_metrics=...)`, because `metrics=` counts the ignored points too.

    >>> clouds = [(np.zeros((n, 3)), np.ones((n, 1)), np.arange(n) - 1) for n in (2, 3)]
    >>> (points, _), labels, weights = next(iter(vf.data.batch_clouds(clouds, 2, ignore_class=-1)))
    >>> points.row_lengths().numpy(), labels.numpy(), weights.numpy()
    (array([2, 3]), array([0, 0, 0, 0, 1]), array([0., 1., 0., 1., 1.], dtype=float32))
    """
    if batch_size < 1:
        raise ValueError(f"batch_size must be positive, got {batch_size}")
    if not isinstance(dataset, tf.data.Dataset):
        dataset = _from_list(dataset)

    @tf.autograph.experimental.do_not_convert
    def for_keras(points: Any, features: Any, labels: Any = None, weights: Any = None) -> Any:
        if labels is None:
            return ((points, features),)
        labels = labels.values
        weights = tf.ones(tf.shape(labels)[:1]) if weights is None else weights.values
        if ignore_class is not None:
            if labels.shape.rank != 1:
                raise ValueError(f"ignore_class needs one label a point, got shape {labels.shape}")
            kept = tf.cast(labels, tf.int64) != ignore_class
            labels, weights = (tf.where(kept, x, tf.zeros_like(x)) for x in (labels, weights))
        return (points, features), labels, weights

    # A ragged batch needs an unknown row count, even where all clouds are equally large.
    clouds = dataset.map(_checked_cloud).ragged_batch(batch_size)
    return clouds.map(for_keras).prefetch(1)


def _parts(cloud: Any) -> list[Any]:
    """One cloud's `[points, features, labels, weights]`, as far as it has them."""
    parts = list(cloud) if isinstance(cloud, (tuple, list)) else [cloud]
    if parts and isinstance(parts[0], tuple):
        parts[:1] = parts[0]
    if not 2 <= len(parts) <= 4 or any(isinstance(part, (tuple, dict)) for part in parts):
        raise ValueError(
            "dataset must hold (points, features, labels) or ((points, features), labels), "
            f"got {tf.nest.map_structure(lambda part: getattr(part, 'shape', part), cloud)}"
        )
    return parts


def _from_list(clouds: Sequence[Any]) -> tf.data.Dataset:
    columns = list(zip(*map(_parts, clouds), strict=True))
    if not columns:
        raise ValueError("dataset must hold at least one cloud, got none")
    columns[0] = tuple(as_positions("points", points) for points in columns[0])
    rows = list(map(_joined, columns))
    splits = [tf.cumsum(tf.constant([0, *map(len, column)], tf.int64)) for column in columns]

    @tf.autograph.experimental.do_not_convert
    def cloud(i: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return tuple(x[at[i] : at[i + 1]] for x, at in zip(rows, splits, strict=True))

    return tf.data.Dataset.range(len(columns[0])).map(cloud)


def _joined(parts: Sequence[Any]) -> tf.Tensor:
    """The rows of all clouds, in the widest of their types."""
    parts = [tf.convert_to_tensor(part) for part in parts]
    if len(shapes := {tuple(part.shape[1:]) for part in parts}) > 1:
        raise ValueError(f"all clouds in dataset must have rows of one shape, got {sorted(shapes)}")
    dtype = np.result_type(*{part.dtype.as_numpy_dtype for part in parts})
    return tf.concat([part if part.dtype == dtype else tf.cast(part, dtype) for part in parts], 0)


@tf.autograph.experimental.do_not_convert
def _checked_cloud(*cloud: Any) -> tuple[tf.Tensor, ...]:
    points, features, *rest = (
        part.to_tensor() if isinstance(part, tf.RaggedTensor) else part for part in _parts(cloud)
    )
    if not points.shape.is_compatible_with([None, 3]):
        raise ValueError(f"points must have shape [N,3], got {points.shape}")
    if features.shape.rank == 1:
        features = features[:, None]
    if features.shape.rank != 2 or features.shape[1] is None:
        raise ValueError(
            f"features must have shape [N,C] with C known, got {features.shape}; "
            "tf.ensure_shape can declare it"
        )
    # Labels are often stored as a column.
    rest = [tf.reshape(x, [-1]) if x.shape.rank is None or x.shape[1:] == [1] else x for x in rest]
    parts = [tf.ensure_shape(points, [None, 3]), features, *rest]
    rows = tf.shape(points)[0]
    checks = [
        tf.debugging.assert_equal(tf.shape(part)[0], rows, f"{name} must have a row for each point")
        for name, part in zip(("features", "labels", "weights"), parts[1:], strict=False)
    ]
    with tf.control_dependencies(checks):
        return tuple(
            tf.raw_ops.PlaceholderWithDefault(input=x, shape=[None, *x.shape[1:]]) for x in parts
        )
