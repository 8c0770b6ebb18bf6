"""A sparse residual U-Net that labels points."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from voxelflow.layers.base import serializable
from voxelflow.layers.convolution import SparseConv3D, SparseConv3DTranspose, SubmanifoldConv3D
from voxelflow.layers.voxelize import Devoxelize, Voxelize
from voxelflow.models.base import CloudModel
from voxelflow.models.blocks import ResidualBlock, Stage, Units, build_stages, stage_depths
from voxelflow.models.inputs import (
    by_sample,
    class_weighted,
    feature_channels,
    flat_rows,
    with_empty_samples,
)


@serializable
class MinkUNet(CloudModel):
    """The U-Net of Choy et al. (2019), from `(points, features)` to `[P,num_classes]` logits.

    `points` is ragged `[B,None,3]`, `[B,N,3]` or `[N,3]`, and `features` has the same form with `C`
    channels. A padded batch comes as `(points, features, lengths)`. The logits are flat, in the
    order of the points, and never 16-bit. Padding and points that are not finite get zeros. Labels
    and weights may be flat too, or in the form of the points.

    Features are averaged in each voxel and pass two 3x3x3 convolutions. Each encoder stage halves
    the resolution with a 2x2x2 convolution; each decoder stage doubles it and joins the encoder's
    channels. Both then have residual blocks. The defaults are the usual network for SemanticKITTI.

    Args:
        num_classes: The number of logits.
        voxel_size: A number or three.
        widths: The channels of the stem, of each encoder stage, and of each decoder stage.
        depths: The residual blocks in a stage: an int, or one for each stage after the stem.
        origin: The world position of voxel 0's lowest corner.
        momentum: That of batch normalisation. So are `epsilon` and `synchronized`.

    >>> model = vf.models.MinkUNet(5, voxel_size=0.1, widths=(8, 16, 8), depths=1)
    >>> model((tf.random.normal([2, 100, 3]), tf.ones([2, 100, 1]))).shape
    TensorShape([200, 5])
    """

    def __init__(
        self,
        num_classes: int,
        voxel_size: Any,
        widths: Sequence[int] = (32, 32, 64, 128, 256, 256, 128, 96, 96),
        depths: int | Sequence[int] = 2,
        origin: Any = 0,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        synchronized: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if num_classes < 1:
            raise ValueError(f"num_classes must be positive, got {num_classes}")
        if len(widths) < 3 or len(widths) % 2 == 0:
            raise ValueError(
                "widths must hold the stem's, then as many for the encoder as for the decoder, "
                f"got {widths}"
            )
        self.num_classes, self.widths = int(num_classes), tuple(map(int, widths))
        self.depths = stage_depths(depths, len(widths) - 1, minimum=1)
        self.momentum, self.epsilon, self.synchronized = momentum, epsilon, synchronized
        units = Units(self.dtype_policy, momentum, epsilon, synchronized)
        levels = len(widths) // 2

        def stage(name: str, index: int, resample: Any, skip: int = 0) -> Stage:
            steps, width = [resample], self.widths[index]
            for block in range(self.depths[index - 1]):
                channels = width if block else resample.filters + skip
                steps.append(ResidualBlock(f"block{block + 1}", channels, width, units))
            return Stage(name, steps, skip)

        self.voxelize = Voxelize(voxel_size, origin, dtype=self.dtype_policy, name="voxelize")
        self.stem = Stage("stem", [units.make(name, widths[0]) for name in ("first", "second")])
        self.encoder, self.decoder = [], []
        for level in range(1, levels + 1):
            down = units.make("down", widths[level - 1], 2, SparseConv3D, strides=2)
            self.encoder.append(stage(f"encoder{level}", level, down))
        for level in range(1, levels + 1):
            up = units.make("up", widths[levels + level], 2, SparseConv3DTranspose, strides=2)
            self.decoder.append(
                stage(f"decoder{level}", levels + level, up, widths[levels - level])
            )
        self.head = SubmanifoldConv3D(num_classes, 1, dtype=self.variable_dtype, name="head")
        self.devoxelize = Devoxelize(
            "nearest", flat=True, dtype=self.variable_dtype, name="devoxelize"
        )

    def build(self, input_shape: Any) -> None:
        self.channels = feature_channels(input_shape)
        build_stages([self.stem, *self.encoder, *self.decoder, self.head], self.channels)

    def call(self, inputs: Any, training: bool | None = None) -> tf.Tensor:
        points, _, *lengths = inputs
        x, skips = self.stem(self.voxelize(inputs), training=training), []
        for stage in self.encoder:
            skips.append(x)
            x = stage(x, training=training)
        for stage in self.decoder:
            x = stage(x, skip=skips.pop(), training=training)
        return self.devoxelize([self.head(x), points, *lengths])

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> keras.KerasTensor:
        return keras.KerasTensor((None, self.num_classes), self.variable_dtype)

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Keras's `fit`. `class_weight` is for each point, and multiplies any other weights."""
        class_weight: Any = kwargs.get("class_weight")

        def weighted(inputs: Any, labels: Any, weights: Any = None) -> tuple[Any, Any, Any]:
            return inputs, labels, class_weighted(labels, weights, class_weight, self.num_classes)

        if class_weight and isinstance(x, tf.data.Dataset):
            x, kwargs["class_weight"] = x.map(weighted), None
        elif class_weight and y is not None:
            kwargs["sample_weight"] = weighted(x, y, kwargs.get("sample_weight"))[2]
            kwargs["class_weight"] = None
        return super().fit(x, y, *args, **kwargs)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        labels, weights = flat_rows(y, self.num_classes), flat_rows(sample_weight)
        context = tf.distribute.get_replica_context()
        is_mean = getattr(self.loss, "reduction", "mean") in ("mean", "sum_over_batch_size")
        if is_mean and context is not None and context.num_replicas_in_sync > 1:
            # Keras averages the replicas' means, which would favour the points of small batches.
            points = tf.cast(tf.shape(y_pred)[0], y_pred.dtype)
            share = tf.math.divide_no_nan(points, context.all_reduce("MEAN", points))
            weights = share if weights is None else tf.cast(weights, share.dtype) * share
        loss = super().compute_loss(x, labels, y_pred, weights, training)
        # Keras does not reduce the losses of no points.
        return tf.reduce_sum(loss) if loss.shape == [0] else loss

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        labels, weights = flat_rows(y, self.num_classes), flat_rows(sample_weight)
        return super().compute_metrics(x, labels, y_pred, weights)

    def _targets_by_sample(self, points: Any, y: Any = None, weights: Any = None) -> Any:
        return by_sample(points, y, self.num_classes), by_sample(points, weights)

    def _batchable(self, x: Any, y: Any = None, weights: Any = None) -> tuple[Any, Any, Any]:
        replicas = self.distribute_strategy.num_replicas_in_sync
        if not isinstance(x, tf.data.Dataset) or replicas == 1:
            return super()._batchable(x, y, weights)

        def divisible(inputs: Any, *targets: Any) -> Any:
            batch = inputs, *self._targets_by_sample(inputs[0], *targets)[: len(targets)]
            # TensorFlow fails on a replica's ragged batch that has no sample.
            is_ragged = isinstance(inputs[0], tf.RaggedTensor)
            return with_empty_samples(batch, replicas) if is_ragged else batch

        is_nested = isinstance(x.element_spec, tuple) and isinstance(x.element_spec[0], tuple)
        return x.map(divisible) if is_nested else x, y, weights

    def get_config(self) -> dict[str, Any]:
        names = "num_classes", "widths", "depths", "momentum", "epsilon", "synchronized"
        frame = {"voxel_size": self.voxelize.voxel_size, "origin": self.voxelize.origin}
        return {**super().get_config(), **frame, **{name: getattr(self, name) for name in names}}
