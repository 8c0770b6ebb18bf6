"""Two replicas' gradients equal one device's, whatever each replica holds."""

import json
import os
import socket

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context as eager_context

import voxelflow as vf
from tests.production import families
from tests.production.processes import in_new_process, in_new_processes

# Every sample's size, and how many samples the first replica takes.
SPLITS = [([200, 30, 90], 1), ([0, 120, 60], 1), ([50, 70, 0], 2), ([40, 80], 2)]


def share(batch, sizes, samples):
    """Flat labels have a row a point; everything else has a row a sample."""
    points = slice(sum(sizes[: samples.start]), sum(sizes[: samples.stop]))
    return tf.nest.map_structure(lambda x: x[points if x.shape.rank == 1 else samples], batch)


def assert_close(got, expected, name):
    """Both are float32 sums of a few hundred rows, in different orders."""
    scale = max(np.abs(x).max() for x in expected)
    for mine, other in zip(got, expected, strict=True):
        np.testing.assert_allclose(mine, other, rtol=0, atol=1e-5 * scale, err_msg=name)


def check_gradients(strategy, name):
    loss = families.FAMILIES[name].loss(reduction="none")

    def gradients(model, inputs, targets):
        with tf.GradientTape() as tape:
            value = tf.reduce_sum(loss(targets, model(inputs, training=True)))
        return tape.gradient(value, model.trainable_variables)

    alone = families.new_model(name)
    with strategy.scope():
        mirrored = families.new_model(name)
    mirrored.set_weights(alone.get_weights())

    def summed(parts):
        each = strategy.run(gradients, (mirrored, *parts))
        return [strategy.reduce("SUM", gradient, None) for gradient in each]

    traced = None
    for sizes, first in SPLITS:
        batch = families.batch(name, sizes)
        shares = [share(batch, sizes, part) for part in (slice(0, first), slice(first, len(sizes)))]
        parts = strategy.experimental_distribute_values_from_function(
            lambda context, shares=shares: shares[context.replica_id_in_sync_group]
        )
        traced = traced or tf.function(summed, [tf.nest.map_structure(any_size, parts)])
        assert_close(traced(parts), gradients(alone, *batch), name)
        assert_close(mirrored.get_weights(), alone.get_weights(), name)


def any_size(value):
    if isinstance(value, tf.distribute.DistributedValues):
        spec = tf.type_spec_from_value(value)
        return type(spec)(*map(any_size, value.values))
    if isinstance(value, tf.RaggedTensor):
        return tf.RaggedTensorSpec([None, None, 3], value.dtype, ragged_rank=1)
    return tf.TensorSpec([None, *value.shape[1:]], value.dtype)


def fitted_weights(strategy, name):
    """After a step of plain gradient descent on each batch. A replica takes one sample of it."""
    with strategy.scope():
        model = vf.models.distributable(families.new_model(name))
        model.compile(keras.optimizers.SGD(0.1), families.FAMILIES[name].loss())
    batches = [families.batch(name, sizes) for sizes in ([200, 30], [0, 120], [50, 0])]
    spec = tf.nest.map_structure(any_size, batches[0])
    dataset = tf.data.Dataset.from_generator(lambda: batches, output_signature=spec)
    model.fit(dataset, steps_per_epoch=len(batches), shuffle=False, verbose=0)
    return model.get_weights()


def fit_families(strategy):
    return {name: fitted_weights(strategy, name) for name in families.FAMILIES}


@pytest.fixture(scope="module")
def on_one_device():
    return fit_families(tf.distribute.get_strategy())


def as_two_devices():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    for name in families.FAMILIES:
        check_gradients(strategy, name)
    return fit_families(strategy)


def as_worker(addresses, index):
    task = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
    os.environ.update(TF_CONFIG=json.dumps(task), no_grpc_proxy="127.0.0.1")
    # By default a busy machine's stall of ten seconds counts as a worker's death.
    eager_context.context().configure_coordination_service(
        "standalone", "/job:worker/replica:0/task:0", heartbeat_timeout_in_ms=600_000
    )
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    check_gradients(strategy, "minkunet")
    return fit_families(strategy)


def test_two_logical_devices(on_one_device):
    for name, weights in in_new_process(as_two_devices).items():
        assert_close(weights, on_one_device[name], name)


def test_two_processes_on_loopback(on_one_device):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        addresses = [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]
    for worker in in_new_processes((as_worker, addresses, 0), (as_worker, addresses, 1)):
        for name, weights in worker.items():
            assert_close(weights, on_one_device[name], name)
