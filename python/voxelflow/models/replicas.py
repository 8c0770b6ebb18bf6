"""Takes Keras's `fit` to ragged batches on several devices, and to several machines."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import keras
import tensorflow as tf

M = TypeVar("M", bound=keras.Model)


def distributable(model: M) -> M:
    """Lets any Keras model, made in a `tf.distribute` scope, `fit` and `evaluate` there.

    Keras 3 by itself fails where the replicas' batches are ragged or differ in shape, and on any
    data under `MultiWorkerMirroredStrategy`. The models of `vf.models` need no such call. The model
    is changed in place and returned; what it saves is as before.

    >>> with tf.distribute.get_strategy().scope():
    ...     model = vf.models.distributable(keras.Sequential([keras.layers.Dense(3)]))
    """
    strategy = model.distribute_strategy
    if strategy.num_replicas_in_sync == 1 or "_maybe_symbolic_build" in vars(model):
        return model
    model._maybe_symbolic_build = functools.partial(_build_from_one_replica, model)
    if strategy.num_replicas_in_sync > len(strategy.extended.worker_devices):
        model.train_step, model.test_step = map(_with_row_logs, (model.train_step, model.test_step))
    return model


def _build_from_one_replica(model: Any, iterator: Any = None, data_batch: Any = None) -> None:
    """Keras would build from the mean of the replicas' first batches."""
    strategy = model.distribute_strategy
    if iterator is not None:
        batches = next(iter(iterator))[-1]
        data_batch = strategy.experimental_local_results(next(batches))[0]
    with strategy.scope():
        model._symbolic_build(data_batch=data_batch)


def _with_row_logs(step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Among workers, Keras averages each log over its first axis, which a scalar lacks."""
    return lambda data: tf.nest.map_structure(lambda log: tf.expand_dims(log, 0), step(data))
