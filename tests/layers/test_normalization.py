import keras
import numpy as np
import pytest
import tensorflow as tf

import voxelflow as vf
from voxelflow.layers import SparseBatchNormalization, SparseGroupNormalization


def sparse(values, samples=0, batch_size=None):
    indices = np.zeros((len(values), 4), np.int32)
    indices[:, 0], indices[:, 1] = samples, np.arange(len(values))
    return vf.SparseTensor(values, indices, batch_size=batch_size)


def share_random_weights(rng, ours, stock):
    stock.set_weights([rng.uniform(0.5, 1.5, weight.shape) for weight in stock.weights])
    ours.set_weights(stock.get_weights())


@pytest.mark.parametrize("activation", [None, "relu", "tanh"])
@pytest.mark.parametrize("options", [{}, {"center": False, "scale": False, "momentum": 0.5}])
def test_batch_normalization_equals_that_of_keras(rng, activation, options):
    values, residual = rng.normal(2, 3, (2, 50, 5)).astype(np.float32)
    ours = SparseBatchNormalization(activation=activation, **options)
    stock = keras.layers.BatchNormalization(**options)
    ours(sparse(values)), stock(values)
    share_random_weights(rng, ours, stock)
    for training, trainable in ((True, True), (False, True), (True, False)):
        ours.trainable = stock.trainable = trainable
        got = ours(sparse(values), residual=sparse(residual), training=training)
        expected = keras.activations.get(activation)(stock(values, training=training) + residual)
        np.testing.assert_allclose(got.values, expected, atol=1e-5)
        np.testing.assert_allclose(ours.get_weights(), stock.get_weights(), rtol=1e-5)


@pytest.mark.parametrize("traced", [False, True])
def test_no_rows_leave_the_statistics_untouched(rng, traced):
    layer = SparseBatchNormalization(activation="relu")
    layer(sparse(rng.normal(size=(9, 3)).astype(np.float32)), training=True)
    before = layer.get_weights()

    def step(x):
        with tf.GradientTape() as tape:
            values = layer(x, training=True).values
        return values, tape.gradient(values, layer.trainable_weights)

    step = tf.function(step, [vf.SparseTensor.spec(3)], autograph=False) if traced else step
    values, grads = step(sparse(np.zeros((0, 3), np.float32), batch_size=2))
    assert values.shape == [0, 3]
    np.testing.assert_array_equal(grads, np.zeros((2, 3)))
    np.testing.assert_array_equal(layer.get_weights(), before)


@pytest.mark.parametrize("groups", [1, 3, -1])
def test_group_normalization_equals_that_of_keras_on_each_sample(rng, groups):
    values, samples = rng.normal(2, 3, (40, 6)).astype(np.float32), rng.choice([0, 1, 3], 40)
    x = sparse(values, samples, batch_size=5)
    ours, stock = SparseGroupNormalization(groups), keras.layers.GroupNormalization(groups)
    ours(x), stock(values[None])
    share_random_weights(rng, ours, stock)
    got = tf.function(ours, [vf.SparseTensor.spec(6)])(x)
    np.testing.assert_array_equal(got.indices, x.indices)
    for own in (samples == sample for sample in (0, 1, 3)):
        np.testing.assert_allclose(got.values[own], stock(values[None, own])[0], atol=1e-5)


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16", "float64", "bfloat16"])
@pytest.mark.parametrize("kind", [SparseBatchNormalization, SparseGroupNormalization])
def test_dtype_policies(rng, kind, policy):
    x = sparse(rng.normal(size=(30, 32)).astype(np.float32))
    layer = kind(dtype=policy)
    with tf.GradientTape() as tape:
        values = layer(x, training=True).values
    assert values.dtype == layer.compute_dtype
    assert tape.gradient(values, layer.beta).dtype == layer.variable_dtype
    np.testing.assert_allclose(
        tf.cast(values, "float32"), kind()(x, training=True).values, atol=0.05
    )


def test_a_functional_model_survives_saving(rng, tmp_path):
    x = vf.layers.SparseInput(4)
    y = SparseBatchNormalization(momentum=0.5, activation="relu")(x)
    y = SparseGroupNormalization(2, activation="elu")(y, residual=x)
    z = vf.layers.SparseMap(keras.Sequential([keras.layers.Dense(4), keras.layers.Dropout(0.5)]))(y)
    model = keras.Model(x, vf.layers.SparseConcatenate()([vf.layers.SparseAdd()([x, y, z]), z]))
    assert model.output.values.shape == (None, 8)
    batch = sparse(rng.normal(size=(20, 4)).astype(np.float32), np.arange(20) % 2)
    assert np.mean(model(batch, training=True).values[:, 4:] == 0) > 0.2
    assert np.all(model(batch).values[:, 4:] != 0)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(batch)[0], model(batch).values)


def test_arguments_by_position_are_those_of_keras():
    assert not SparseBatchNormalization(-1, 0.5, 0.1, False).get_config()["center"]
    config = SparseGroupNormalization(2, -1, 0.1, True, False).get_config()
    assert (config["groups"], config["epsilon"], config["scale"]) == (2, 0.1, False)


def test_bad_use_is_refused():
    x = sparse(np.ones((2, 4), np.float32))
    layer = SparseBatchNormalization()
    layer(x)
    for call, message in (
        (lambda: SparseBatchNormalization(axis=0), "axis must be -1"),
        (lambda: SparseBatchNormalization(renorm=True), "SparseMap"),
        (lambda: SparseBatchNormalization()(x.values), "must be a vf.SparseTensor"),
        (lambda: SparseGroupNormalization(3)(x), "groups"),
        (lambda: layer(x.with_values(tf.ones([2, 3]))), r"values \[M,4\]"),
        (lambda: layer(x, residual=vf.SparseTensor(x.values, x.indices[::-1])), "indices of x"),
        (lambda: vf.layers.SparseMap(tf.nn.relu), "must be a Keras layer"),
        (lambda: vf.layers.SparseConcatenate(axis=0), "axis must be -1"),
        (lambda: vf.layers.SparseAdd()(x), "takes a list"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
