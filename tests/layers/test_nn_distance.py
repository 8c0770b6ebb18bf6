import keras
import numpy as np
import pytest
import tensorflow as tf

import voxelflow as vf
from tests.reference import nn_distance as reference
from tests.support import gradients, ragged


def dense_model(**compile_arguments):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input((4,)), keras.layers.Dense(96), keras.layers.Reshape((32, 3))]
    )
    loss, metric = vf.losses.ChamferDistance(squared=False), vf.metrics.FScore(0.3)
    model.compile(keras.optimizers.Adam(0.02), loss, metrics=[metric], **compile_arguments)
    return model


@pytest.mark.parametrize("is_ragged", [False, True])
def test_the_layer_survives_a_reload_and_keeps_float64(rng, tmp_path, is_ragged):
    inputs = [
        keras.Input((None, 3), dtype="float64", ragged=is_ragged),
        keras.Input((None, 3), dtype="float64"),
    ]
    keras.Model(inputs, vf.layers.NnDistance()(inputs)).save(tmp_path / "model.keras")
    a, b = rng.random((2, 2, 6, 3)) + 4.9e6
    a = ragged([a[0], a[1, :2]]) if is_ragged else tf.constant(a)
    got = keras.saving.load_model(tmp_path / "model.keras")([a, tf.constant(b)])
    for output, expected in zip(got, vf.nn_distance(a, b), strict=True):
        assert type(output) is type(expected) and tf.reduce_all(output == expected)


def test_the_layer_takes_lengths_and_ignores_mixed_precision(rng):
    a, b = rng.random((2, 2, 6, 3), np.float32)
    lengths = np.array([6, 2])
    layer = vf.layers.NnDistance(dtype="mixed_bfloat16")
    expected = vf.nn_distance(a, b, lengths, lengths)
    np.testing.assert_array_equal(layer([a, b, lengths, lengths]), expected)
    np.testing.assert_array_equal(layer(a, b, lengths1=lengths, lengths2=lengths), expected)


def test_the_loss_leaves_out_an_empty_target(rng):
    targets, predictions = [rng.random((n, 3)) for n in (5, 0, 8)], rng.random((3, 4, 3))
    first, last = (reference.chamfer(targets[i], predictions[i]) for i in (0, 2))
    for reduction, weights, expected in [
        ("sum_over_batch_size", None, (first + last) / 2),
        ("sum_over_batch_size", [1, 5, 3], (first + 3 * last) / 2),
        ("mean_with_sample_weight", [1, 5, 3], (first + 3 * last) / 4),
        ("sum", None, first + last),
        (None, None, [first, 0, last]),
    ]:
        loss = vf.losses.ChamferDistance(reduction=reduction)
        np.testing.assert_allclose(loss(ragged(targets), predictions, weights), expected, rtol=1e-6)
    (grad,) = gradients(lambda p: vf.losses.ChamferDistance()(ragged(targets), p), predictions)
    assert np.isfinite(grad).all() and np.all(grad[::2]) and not np.any(grad[1])
    assert vf.losses.ChamferDistance()(tf.zeros([2, 0, 3]), tf.ones([2, 4, 3])) == 0


def test_the_loss_does_not_round_positions():
    target = np.full((1, 1, 3), 4.9e6)
    np.testing.assert_allclose(vf.losses.ChamferDistance()(target, target + 0.01), 6e-4, rtol=1e-6)


def test_f_score(rng):
    targets, predictions = [rng.random((n, 3)) for n in (50, 0, 80, 9)], rng.random((4, 40, 3))
    predictions[3] += 10
    metric = vf.metrics.FScore(0.2)
    metric.update_state(ragged(targets[:2]), predictions[:2])
    metric.update_state(ragged(targets[2:]), predictions[2:])
    expected = np.mean([reference.f_score(targets[i], predictions[i], 0.2) for i in (0, 2, 3)])
    np.testing.assert_allclose(metric.result(), expected, rtol=1e-6)
    assert vf.metrics.FScore(0.5)([[0, 0, 0]], [[0.5, 0, 0]]) == 0
    with pytest.raises(ValueError, match="threshold"):
        vf.metrics.FScore(0)


@pytest.mark.parametrize("is_ragged", [False, True])
def test_a_stock_model_trains_alike_with_and_without_xla(tmp_path, is_ragged):
    codes = np.eye(4, dtype=np.float32)
    shapes = [vf.synthetic.surface(64, seed) for seed in range(4)]
    targets = ragged([*shapes[:3], shapes[3][:0]]) if is_ragged else np.stack(shapes)
    histories = []
    for jit_compile in (False, True):
        model = dense_model(jit_compile=jit_compile)
        batches = tf.data.Dataset.from_tensors((codes, targets)).repeat(10)
        histories.append(model.fit(batches, epochs=3, verbose=0, shuffle=False).history)
        assert model.jit_compile == jit_compile
    assert histories[0]["loss"][-1] < 0.8 * histories[0]["loss"][0]
    assert histories[0]["f_score"][-1] > histories[0]["f_score"][0]
    np.testing.assert_allclose(histories[1]["loss"], histories[0]["loss"], rtol=1e-3)

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.evaluate(batches, verbose=0) == model.evaluate(batches, verbose=0)
