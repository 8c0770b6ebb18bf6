"""A sparse residual U-Net that labels points."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from voxelflow.layers.base import serializable
from voxelflow.layers.convolution import SparseConv3D, SparseConv3DTranspose, SubmanifoldConv3D
from voxelflow.layers.voxelize import Devoxelize, Voxelize
from voxelflow.models.base import CloudModel, feature_channels
from voxelflow.models.blocks import (
    ResidualBlock,
    Stage,
    Units,
    build_stages,
    sparse_shape,
    stage_depths,
)


@serializable
class MinkUNet(CloudModel):
    """The U-Net of Choy et al. (2019), from `(points, features)` to `[P,num_classes]` logits.

    `points` is ragged `[B,None,3]`, `[B,N,3]` or `[N,3]`, and `features` has the same form with `C`
    channels. The logits are flat, in the order of the points, and never 16-bit. A point that is
    not finite gets zeros. Labels and weights may be flat too, or in the form of the points.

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
        width = build_stages([self.stem, *self.encoder, *self.decoder], self.channels)
        self.head.build(sparse_shape(width))

    def call(self, inputs: Any, training: bool | None = None) -> tf.Tensor:
        x, skips = self.stem(self.voxelize(inputs), training=training), []
        for stage in self.encoder:
            skips.append(x)
            x = stage(x, training=training)
        for stage in self.decoder:
            x = stage(x, skip=skips.pop(), training=training)
        return self.devoxelize([self.head(x), inputs[0]])

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> keras.KerasTensor:
        return keras.KerasTensor((None, self.num_classes), self.variable_dtype)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        labels, weights = self._flat_targets(y, sample_weight)
        context = tf.distribute.get_replica_context()
        is_mean = getattr(self.loss, "reduction", "mean") in ("mean", "sum_over_batch_size")
        if is_mean and context is not None and context.num_replicas_in_sync > 1:
            # Keras averages the replicas' means, which would favour the points of small batches.
            points = tf.cast(tf.shape(y_pred)[0], y_pred.dtype)
            share = tf.math.divide_no_nan(points, context.all_reduce("MEAN", points))
            weights = share if weights is None else tf.cast(weights, share.dtype) * share
        return super().compute_loss(x, labels, y_pred, weights, training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        labels, weights = self._flat_targets(y, sample_weight)
        return super().compute_metrics(x, labels, y_pred, weights)

    def _flat_targets(self, labels: Any, weights: Any) -> tuple[Any, Any]:
        def flat(rows: Any, may_be_one_hot: bool) -> Any:
            if rows is None or isinstance(rows, tf.RaggedTensor):
                return getattr(rows, "values", None)
            rows = tf.convert_to_tensor(rows)
            if rows.shape.rank == 3:
                return tf.reshape(rows, [-1, rows.shape[2]])
            is_one_hot = rows.dtype.is_floating and rows.shape[1:] == [self.num_classes]
            return rows if may_be_one_hot and is_one_hot else tf.reshape(rows, [-1])

        return flat(labels, True), flat(weights, False)

    def _protected(self, x: Any) -> Any:
        if not isinstance(x, tf.data.Dataset) or self.distribute_strategy.num_replicas_in_sync == 1:
            return super()._protected(x)

        # A batch is split among replicas along its first axis, so flat labels take its form.
        def by_sample(inputs: Any, *targets: Any) -> tuple[Any, ...]:
            points = inputs[0]
            if not isinstance(points, tf.RaggedTensor):
                return inputs, *targets
            return inputs, *(y if y.shape.rank != 1 else points.with_values(y) for y in targets)

        is_nested = isinstance(x.element_spec, tuple) and isinstance(x.element_spec[0], tuple)
        return x.map(by_sample) if is_nested else x

    def get_config(self) -> dict[str, Any]:
        names = "num_classes", "widths", "depths", "momentum", "epsilon", "synchronized"
        frame = {"voxel_size": self.voxelize.voxel_size, "origin": self.voxelize.origin}
        return {**super().get_config(), **frame, **{name: getattr(self, name) for name in names}}
