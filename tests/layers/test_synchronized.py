"""Training on two logical devices, which need a process of their own."""

import keras
import numpy as np
import tensorflow as tf

import voxelflow as vf
from tests.support import run_python


def check_layer(strategy):
    rng = np.random.default_rng(0)
    values, upstream = tf.unstack(rng.normal(100, 1, (2, 12, 3)))

    def step(layer, values, upstream):
        rows = tf.range(tf.shape(values)[0])
        x = vf.SparseTensor(values, tf.stack([rows, rows, rows], 1), batch_size=1)
        with tf.GradientTape() as tape:
            tape.watch(values)
            outputs = layer(x, training=True).values
        return outputs, *tape.gradient(outputs, [values, layer.gamma], upstream)

    def new_layer():
        layer = vf.layers.SparseBatchNormalization(
            synchronized=True, activation="relu", dtype="float64"
        )
        layer.build(((None, 3), None))
        return layer

    single = new_layer()
    expected = step(single, values, upstream)
    for split, wrap in ((5, lambda f: f), (0, tf.function), (12, tf.function)):
        with strategy.scope():
            layer = new_layer()
        parts = strategy.experimental_distribute_values_from_function(
            lambda context, split=split: [
                tf.split(x, [split, -1])[context.replica_id_in_sync_group]
                for x in (values, upstream)
            ]
        )
        results = wrap(lambda *parts, layer=layer: strategy.run(step, (layer, *parts)))(*parts)
        outputs, grad_values, grad_gamma = map(strategy.experimental_local_results, results)
        got = (
            tf.concat(outputs, 0),
            tf.concat(grad_values, 0),
            sum(grad_gamma),
            *layer.get_weights(),
        )
        for mine, other in zip(got, (*expected, *single.get_weights()), strict=True):
            np.testing.assert_allclose(mine, other, rtol=1e-9, atol=1e-9)


def check_fit(strategy):
    rng = np.random.default_rng(0)
    sizes = 300, 40, 0, 200, 100
    clouds = [(rng.random((n, 3)), rng.normal(size=(n, 2)), rng.integers(-1, 3, n)) for n in sizes]
    weights = []
    for scope in (tf.distribute.get_strategy().scope, strategy.scope):
        keras.utils.set_random_seed(0)
        with scope():
            model = vf.models.MinkUNet(3, 0.2, (4, 4, 4), 1, synchronized=True, dtype="float64")
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, dtype="float64")
            model.compile(keras.optimizers.SGD(0.5), loss, weighted_metrics=["accuracy"])
        model.fit(vf.data.batch_clouds(clouds, 2, ignore_class=-1), shuffle=False, verbose=0)
        weights.append(model.get_weights())
    for alone, mirrored in zip(*weights, strict=True):
        np.testing.assert_allclose(mirrored, alone, atol=1e-7)


def main():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    check_layer(strategy)
    check_fit(strategy)


def test_two_replicas_equal_one_device():
    run_python("from tests.layers.test_synchronized import main; main()")
