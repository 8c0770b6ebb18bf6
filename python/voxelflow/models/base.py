"""Takes Keras's `fit`, `predict` and `export` to clouds that are ragged or float64."""

import os
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from voxelflow.layers.sparse_base import restored


class _Float64Bits(NamedTuple):
    """Keras rounds every float in arrays that it batches itself, but leaves integers alone."""

    bits: Any


class CloudModel(keras.Model):
    """A model on `(points, features)` that never rounds the points."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_jit = False

    @property
    def input_dtype(self) -> str:
        """What Keras assumes of inputs that it makes up; under mixed precision, not 16 bits."""
        return str(self.variable_dtype)

    @tf.autograph.experimental.do_not_convert
    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        inputs = restored(inputs)
        if _is_pair(inputs):
            points, features = inputs
            if isinstance(points, _Float64Bits):
                points = _bitcast(points.bits, "float64")
            inputs = points, _with_known_channels(features)
        return super().__call__(inputs, *args, **kwargs)

    def fit(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        validation = kwargs.get("validation_data")
        if isinstance(validation, (tuple, list)):
            kwargs["validation_data"] = (self._protected(validation[0]), *validation[1:])
        elif validation is not None:
            kwargs["validation_data"] = self._protected(validation)
        return super().fit(self._protected(x), *args, **kwargs)

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().evaluate(self._protected(x), *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        return super().predict(self._protected(x), *args, **kwargs)

    def _protected(self, x: Any) -> Any:
        """The data, in a form that survives Keras's batching."""
        if not _is_pair(x):
            return x
        points, features = x
        if getattr(points, "dtype", None) == "float64":
            points = _Float64Bits(_bitcast(points, "int64"))
        return points, _with_known_channels(features)

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        """Keras would build from the mean of the replicas' batches, but ours differ in shape."""
        strategy = self.distribute_strategy
        if iterator is not None and strategy.num_replicas_in_sync > 1:
            batch = next(next(iter(iterator))[-1])
            iterator, data_batch = None, strategy.experimental_local_results(batch)[0]
            with strategy.scope():
                self._symbolic_build(data_batch=data_batch)
        else:
            super()._maybe_symbolic_build(iterator, data_batch)

    def export(
        self,
        filepath: str | os.PathLike[str],
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """Writes a SavedModel whose `serve((points, features))` takes any number of points.

        Without an `input_signature`, the batch may be dense or ragged, and the points float32 or
        float64; `serving_default` is the dense float32 form. Unlike Keras's own `export`, this one
        takes a `tf.RaggedTensorSpec` in the signature.
        """
        if format != "tf_saved_model" or kwargs:
            raise ValueError(
                f"the only format is a plain 'tf_saved_model', got {format!r} {kwargs}"
            )
        if not self.built:
            raise ValueError("the model must be built before export: call it on a batch")
        archive = keras.export.ExportArchive()
        archive.track(self)
        archive.add_endpoint("serve", self._serving_function(input_signature))
        archive.write_out(os.fspath(filepath), verbose=verbose is not False)

    def _serving_function(self, input_signature: Any) -> Any:
        infer = tf.function(lambda inputs: self(inputs, training=False), autograph=False)
        if input_signature is not None:
            infer.get_concrete_function(*tf.nest.map_structure(_as_spec, input_signature))
            return infer

        def specs(spec: Any, dtype: str, **options: Any) -> tuple[Any, Any]:
            features = spec([None, None, self.channels], self.variable_dtype, **options)
            return spec([None, None, 3], dtype, **options), features

        @tf.function(autograph=False)
        def serve(inputs: Any) -> tf.Tensor:
            # All forms share the ragged one's graph.
            is_ragged = isinstance(inputs[0], tf.RaggedTensor)
            return infer(tuple(inputs if is_ragged else map(tf.RaggedTensor.from_tensor, inputs)))

        for dtype in ("float32", "float64"):
            for form in (
                specs(tf.TensorSpec, dtype),
                specs(tf.RaggedTensorSpec, dtype, ragged_rank=1),
            ):
                serve.get_concrete_function(form)
        return serve


def feature_channels(input_shape: Any) -> int:
    """The channel count, from the shapes of `(points, features)`."""
    shape = input_shape[1] if len(input_shape) == 2 else None
    if not isinstance(shape, (tuple, list)) or not shape or isinstance(shape[0], (tuple, list)):
        raise ValueError(f"the input must be (points, features), got shapes {input_shape}")
    if len(shape) < 2 or shape[-1] is None:
        raise ValueError(
            f"features must have a last axis of known size for the channels, got {tuple(shape)}"
        )
    return int(shape[-1])


def _is_pair(inputs: Any) -> bool:
    return type(inputs) in (tuple, list) and len(inputs) == 2


def _bitcast(points: Any, dtype: str) -> Any:
    if isinstance(points, keras.KerasTensor):
        return keras.KerasTensor(points.shape, dtype)
    if isinstance(points, tf.RaggedTensor):
        return points.with_flat_values(tf.bitcast(points.flat_values, dtype))
    return tf.bitcast(points, dtype) if tf.is_tensor(points) else np.asarray(points).view(dtype)


def _with_known_channels(features: Any) -> Any:
    """`tf.ragged.constant` makes the channel axis ragged too, unless told otherwise."""
    if isinstance(features, tf.RaggedTensor) and features.ragged_rank == 2:
        return features.with_values(features.values.to_tensor())
    return features


def _as_spec(spec: Any) -> tf.TypeSpec:
    return spec if isinstance(spec, tf.TypeSpec) else tf.TensorSpec(spec.shape, spec.dtype)
