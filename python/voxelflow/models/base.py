"""Takes Keras's `fit`, `predict` and `export` to clouds that are ragged or float64."""

import os
from typing import Any

import keras
import tensorflow as tf

from voxelflow.models.inputs import Float64Bits, as_inputs, bitcast, check_channels, is_cloud
from voxelflow.models.replicas import distributable
from voxelflow.models.tracing import stepping, traced_once
from voxelflow.ops.sparse_tensor import SparseTensor


class CloudModel(keras.Model):
    """A model on `(points, features)` that never rounds the points, nor splits a cloud."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_jit = False
        distributable(self)

    @property
    def input_dtype(self) -> str:
        """What Keras assumes of inputs that it makes up; under mixed precision, not 16 bits."""
        return str(self.variable_dtype)

    @tf.autograph.experimental.do_not_convert
    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        inputs = as_inputs(inputs)
        if self.built and is_cloud(inputs):
            check_channels(inputs, self.channels)
        return super().__call__(inputs, *args, **kwargs)

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        validation = kwargs.get("validation_data")
        if isinstance(validation, (tuple, list)):
            kwargs["validation_data"] = self._batchable(*validation)
        elif validation is not None:
            kwargs["validation_data"] = self._batchable(validation)[0]
        x, y, kwargs["sample_weight"] = self._batchable(x, y, kwargs.get("sample_weight"))
        return super().fit(x, y, *args, **kwargs)

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if not kwargs.get("_use_cached_eval_dataset"):  # `fit` has prepared that already.
            x, y, sample_weight = self._batchable(x, y, sample_weight)
        return super().evaluate(x, y, batch_size, verbose, sample_weight, *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        spec: Any = x.element_spec if isinstance(x, tf.data.Dataset) else None
        if is_cloud(spec) and isinstance(spec[0], tf.TypeSpec):
            x = x.map(lambda *cloud: (cloud,))  # Or Keras would take the features for labels.
        return super().predict(self._batchable(x)[0], *args, **kwargs)

    def _batchable(self, x: Any, y: Any = None, weights: Any = None) -> tuple[Any, Any, Any]:
        """The data, in a form that survives Keras's slicing along the first axis."""
        if not (is_cloud(x) or isinstance(x, SparseTensor)):
            return x, y, weights
        x = as_inputs(x)
        if isinstance(x, SparseTensor) or x[0].shape.rank == 2:
            # That axis counts points here, so all of them make one batch.
            batch = keras.utils.pack_x_y_sample_weight(x, y, weights) if y is not None else (x,)
            return tf.data.Dataset.from_tensors(batch), None, None
        points, *rest = x
        y, weights = self._targets_by_sample(points, y, weights)
        if points.dtype == tf.float64:
            points = Float64Bits(bitcast(points, "int64"))
        return (points, *rest), y, weights

    def _targets_by_sample(self, points: Any, y: Any = None, weights: Any = None) -> Any:
        return y, weights

    def make_train_function(self, force: bool = False) -> None:
        if force or self.train_function is None:
            super().make_train_function(force)
            if self._traces_on_batches():
                self.train_function: Any = stepping(self.train_function, self._build_training)

    def make_test_function(self, force: bool = False) -> None:
        if force or self.test_function is None:
            super().make_test_function(force)
            if self._traces_on_batches():
                self.test_function: Any = stepping(self.test_function)

    def make_predict_function(self, force: bool = False) -> None:
        if force or self.predict_function is None:
            super().make_predict_function(force)
            if self._traces_on_batches():
                self.predict_function: Any = traced_once(self.predict_function)

    def _traces_on_batches(self) -> bool:
        is_plain = self.steps_per_execution == 1 and not self.run_eagerly
        return is_plain and self._distribute_strategy is None and not tf.distribute.has_strategy()

    def _build_training(self, batch: Any) -> None:
        """Makes the model's, the metrics' and the optimizer's variables outside the trace."""
        is_stock = type(self).train_step is keras.Model.train_step
        if is_stock and self.optimizer is not None and not self.optimizer.built:
            self.test_step(batch)
            self.reset_metrics()
            self.optimizer.build(self.trainable_weights)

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
                serve.get_concrete_function(list(form))
        return serve


def _as_spec(spec: Any) -> tf.TypeSpec:
    return spec if isinstance(spec, tf.TypeSpec) else tf.TensorSpec(spec.shape, spec.dtype)
