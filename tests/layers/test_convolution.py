import keras
import numpy as np
import pytest
import tensorflow as tf

import voxelflow as vf
from tests.support import run_python
from voxelflow.layers import SparseConv3D, SparseConv3DTranspose, SubmanifoldConv3D


def solid(rng, extent=(5, 6, 4), channels=4):
    """Every voxel of a box, where sparse and dense convolution are the same."""
    dense = rng.normal(size=(2, *extent, channels)).astype(np.float32)
    return vf.SparseTensor.from_dense(dense), dense


def unet(**options):
    x = vf.layers.SparseInput(4, spatial_shape=(5, 6, 4))
    skip = SubmanifoldConv3D(6, (3, 2, 3), dilation_rate=2, activation="relu", **options)(x)
    coarse = SparseConv3D(8, 4, 2, groups=2, downsample_mode="minkowski", **options)(skip)
    up = SparseConv3DTranspose(3, 4, 2, padding=0, activation="tanh", **options)
    return keras.Model(x, up(coarse, target=skip).values)


@pytest.mark.parametrize(
    ("sparse", "dense", "options"),
    [
        (SubmanifoldConv3D, keras.layers.Conv3D, {"padding": "same", "activation": "relu"}),
        (SparseConv3D, keras.layers.Conv3D, {"padding": "valid", "strides": (2, 1, 2)}),
        (SparseConv3D, keras.layers.Conv3D, {"padding": "same", "activation": "gelu"}),
        (SparseConv3D, keras.layers.Conv3D, {"padding": "valid", "groups": 2, "use_bias": False}),
        (SparseConv3DTranspose, keras.layers.Conv3DTranspose, {"padding": "valid", "strides": 2}),
        (SparseConv3DTranspose, keras.layers.Conv3DTranspose, {"padding": "same"}),
    ],
)
def test_the_weights_of_a_keras_layer_give_its_result(rng, sparse, dense, options):
    x, volume = solid(rng)
    theirs = dense(6, (3, 2, 3), bias_initializer="random_normal", **options)
    ours, want = sparse(6, (3, 2, 3), **options), theirs(volume)
    symbolic = ours(vf.layers.SparseInput(4, x.spatial_shape))
    assert symbolic.spatial_shape == tuple(want.shape[1:4]) and symbolic.values.shape == (None, 6)
    ours.set_weights(theirs.get_weights())
    np.testing.assert_allclose(ours(x).to_dense(), want, atol=1e-5)


def test_regularizers_and_constraints_act_as_in_keras(rng):
    x, volume = solid(rng)
    options = {
        "kernel_regularizer": "l1",
        "bias_regularizer": "l2",
        "activity_regularizer": "l2",
        "kernel_constraint": "non_neg",
        "kernel_initializer": "ones",
        "bias_initializer": "ones",
    }
    ours = SubmanifoldConv3D.from_config(SubmanifoldConv3D(2, 3, **options).get_config())
    y = ours(x)
    want = [0.01 * np.sum(np.square(y.values)) / len(volume), 0.01 * 27 * 4 * 2, 0.01 * 2]
    np.testing.assert_allclose(sorted(ours.losses), sorted(want), rtol=1e-5)
    assert isinstance(ours.kernel.constraint, keras.constraints.NonNeg)


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16", "float64", "bfloat16"])
def test_dtype_policies(rng, policy):
    (x, _), exact, model = solid(rng), unet(), unet(dtype=policy)
    model.set_weights(exact.get_weights())
    with tf.GradientTape() as tape:
        y = model(x)
    assert y.dtype == model.output.dtype == model.layers[-1].compute_dtype
    np.testing.assert_allclose(tf.cast(y, tf.float32), exact(x), atol=0.02)
    for grad, weight in zip(tape.gradient(y, model.weights), model.weights, strict=True):
        assert grad.dtype == weight.dtype and np.any(tf.cast(grad, tf.float32))


def test_mixed_precision_leaves_the_weight_gradient_in_float32():
    x = vf.SparseTensor(tf.ones([512, 1]), vf.Grid.from_dense(8))
    layer = SubmanifoldConv3D(1, 1, dtype="mixed_float16")
    with tf.GradientTape() as tape:
        y = layer(x).values * 1024
    assert [float(tf.squeeze(g)) for g in tape.gradient(y, layer.weights)] == [512 * 1024] * 2


def test_fit_learns_with_maps_from_the_input_pipeline(rng):
    def with_map(x):
        return (x, x.grid.kernel_map(3)), x.values[:, :1] * 2

    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.conv = SubmanifoldConv3D(1, 3)

        def call(self, inputs):
            return self.conv(inputs[0], kernel_map=inputs[1]).values

    model = Model()
    model.compile(keras.optimizers.SGD(0.3), "mse")
    data = tf.data.Dataset.from_tensors(solid(rng, (8, 8, 8), 2)[0]).map(with_map).repeat(20)
    assert model.fit(data, epochs=2, verbose=0, shuffle=False).history["loss"][-1] < 1e-3


def test_a_model_reloads_in_a_new_process(rng, tmp_path):
    x, volume = solid(rng)
    model = unet(bias_initializer="random_normal", kernel_regularizer="l2")
    model.save(tmp_path / "unet.keras")
    np.savez(tmp_path / "data.npz", volume=volume, want=model(x))
    code = """
        import sys, keras, numpy as np, voxelflow as vf
        model, data = keras.saving.load_model(sys.argv[1]), np.load(sys.argv[2])
        got = model(vf.SparseTensor.from_dense(data["volume"]))
        np.testing.assert_allclose(got, data["want"], atol=1e-3 * ("GPU" in got.device))
        assert len(model.losses) == 3
    """
    run_python(code, tmp_path / "unet.keras", tmp_path / "data.npz")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SparseConv3D(0, 3), "filters must be a positive multiple"),
        (lambda: SparseConv3D(3, 3, groups=2), "filters must be a positive multiple"),
        (lambda: SparseConv3D(3, 3, groups=3), "multiple of groups=3"),
        (lambda: SparseConv3D(4, 17), "at most 4096 offsets"),
        (lambda: SparseConv3D(4, 3, strides=2, padding="same"), "padding must be"),
        (lambda: SparseConv3D(4, 3, downsample_mode="other"), "downsample_mode must"),
        (lambda: SparseConv3D(4, 3, data_format="channels_first"), "data_format must"),
        (lambda: SubmanifoldConv3D(4, 3, strides=2), "keeps its grid"),
        (lambda: SubmanifoldConv3D(4, 3, padding="valid"), "keeps its grid"),
    ],
)
def test_bad_arguments_are_named(rng, make, message):
    with pytest.raises(ValueError, match=message):
        make()(solid(rng)[0])


def test_other_channels_are_refused_and_not_taken_for_groups(rng):
    layer = SubmanifoldConv3D(4, 1)
    layer(solid(rng, channels=2)[0])
    with pytest.raises(ValueError, match=r"needs values \[N,2\]"):
        layer(solid(rng, channels=4)[0])
    with pytest.raises(ValueError, match="SparseTensor"):
        layer(tf.ones([3, 2]))


def test_a_submanifold_layer_takes_no_target(rng):
    for x in (solid(rng)[0], vf.layers.SparseInput(4)):
        with pytest.raises(ValueError, match="takes no target"):
            SubmanifoldConv3D(4, 3)(x, target=x)
