import keras
import numpy as np
import pytest
import tensorflow as tf

import voxelflow as vf
from tests.support import ragged, run_python

L = vf.layers


def batch(rng, sizes=(30, 0, 20)):
    points = ragged([rng.uniform(0, 4, (size, 3)).astype(np.float32) for size in sizes])
    return [points, points.with_values(rng.normal(size=(sum(sizes), 2)).astype(np.float32))]


def every_layer():
    points, features = keras.Input((None, 3), ragged=True), keras.Input((None, 2), ragged=True)
    x = L.Voxelize(0.5, point_range=(0, 0, 0, 4, 4, 3.5), coalesce_mode="max")([points, features])
    coarse = L.SparseMaxPooling3D(3, 2, empty_value=-np.inf)(x)
    averaged = L.SparseAveragePooling3D(2, divisor="active")(x, target=coarse)
    assert coarse.spatial_shape == (4, 4, 4)
    per_point = L.Devoxelize(flat=True)([L.SparseUpSampling3D(2)(coarse, target=x), points])
    pooled = L.SparseGlobalMaxPooling3D()(L.SparseUpSampling3D((1, 1, 2))(averaged))
    pooled += L.SparseGlobalAveragePooling3D()(x)
    outputs = [keras.layers.Dense(3)(per_point), keras.layers.Dense(1)(pooled)]
    return keras.Model([points, features], [*outputs, L.Devoxelize("nearest")([x, points])])


def test_layers_equal_their_functions(rng):
    points, features = batch(rng)
    x = L.Voxelize(0.5, origin=0.1)([points, features])
    same = vf.SparseTensor(
        features, points, voxel_size=0.5, origin=0.1, quantize=True, coalesce_mode="average"
    )
    mask, kernel_map = tf.constant(rng.random(len(x.values)) < 0.5), x.grid.kernel_map(2, 2)
    coarse = vf.max_pool(x, 2)
    for actual, expected in (
        (x, same),
        (L.Voxelize(0.5, origin=0.1)(vf.PointTensor(features, points)), same),
        (L.SparseMaxPooling3D()(x, kernel_map=kernel_map), coarse),
        (L.SparseAveragePooling3D(3, (2, 0, 1))(x), vf.avg_pool(x, 3, (2, 0, 1))),
        (L.SparseUpSampling3D()(x, mask=mask), vf.refine(x, 2, mask)),
        (L.SparseUpSampling3D()(coarse, kernel_map=kernel_map), vf.refine(coarse, 2, target=x)),
        (L.SparseGlobalMaxPooling3D()(x), vf.global_max_pool(x)),
        (L.SparseGlobalAveragePooling3D()(x), vf.global_avg_pool(x)),
        (
            L.Devoxelize(normalize=False)([x, points]),
            vf.voxel_to_point(x, points, "trilinear", False)[0],
        ),
    ):
        leaves = (tf.nest.flatten(y, expand_composites=True) for y in (actual, expected))
        for got, want in zip(*leaves, strict=True):
            np.testing.assert_array_equal(got, want)


def test_a_model_reloads_in_a_new_process(tmp_path, rng):
    model, inputs = every_layer(), batch(rng)
    model.save(tmp_path / "model.keras")
    arrays = tf.nest.flatten(model(inputs), expand_composites=True)
    np.savez(tmp_path / "io.npz", inputs[0].row_splits, *(x.values for x in inputs), *arrays)
    code = """
        import sys, keras, numpy as np, tensorflow as tf, voxelflow
        splits, points, features, *expected = np.load(sys.argv[1] + "/io.npz").values()
        inputs = [tf.RaggedTensor.from_row_splits(rows, splits) for rows in (points, features)]
        outputs = keras.saving.load_model(sys.argv[1] + "/model.keras")(inputs)
        for got, want in zip(tf.nest.flatten(outputs, True), expected, strict=True):
            np.testing.assert_array_equal(got, want)
        print(len(expected))
    """
    assert run_python(code, tmp_path).split() == ["4"]


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16", "mixed_float16"])
def test_a_dense_cloud_trains_and_exports(policy, tmp_path, rng):
    keras.utils.set_random_seed(0)
    points = keras.Input((None, 3))
    x = L.Voxelize(0.05, dtype=policy)([points, keras.layers.Dense(4, dtype=policy)(points - 100)])
    x = L.SparseUpSampling3D(dtype=policy)(L.SparseMaxPooling3D(dtype=policy)(x), target=x)
    per_point = L.Devoxelize(dtype=policy)([x, points])
    assert (per_point.shape, per_point.dtype) == (
        (None, None, 4),
        keras.DTypePolicy(policy).compute_dtype,
    )
    model = keras.Model(points, keras.layers.Dense(1, use_bias=False)(per_point))
    model.layers[-1].trainable = False
    model.compile(keras.optimizers.Adam(0.1), "mse")
    # 16 bits would put all of these points at 100 or 100.5.
    clouds = rng.uniform(100, 100.4, (4, 50, 3)).astype(np.float32)
    losses = model.fit(clouds, np.ones((4, 50, 1)), epochs=8, verbose=0).history["loss"]
    assert min(losses) < losses[0] / 4
    if policy == "mixed_bfloat16":
        model.export(tmp_path, verbose=False)
        loaded = tf.saved_model.load(tmp_path)
        served = loaded.serve(clouds[:3, :20])
        np.testing.assert_allclose(served, model(clouds[:3, :20]), atol=0.02)


def test_masks_and_point_tensors_in_a_functional_model(tmp_path):
    x, mask = L.SparseInput(1), keras.Input((), dtype="bool")
    keras.Model([x, mask], L.SparseUpSampling3D((2, 1, 1))(x, mask=mask)).save(tmp_path / "m.keras")
    model = keras.saving.load_model(tmp_path / "m.keras")
    y = model([vf.SparseTensor([1.0, 2.0], [[0, 0, 0], [3, 0, 0]]), tf.constant([False, True])])
    assert y[0].numpy().tolist() == [[2], [2]]

    classifier = keras.Sequential(
        [L.Voxelize(1), L.SparseMaxPooling3D(), L.SparseGlobalMaxPooling3D()]
    )
    points = vf.PointTensor([[1.0, 5.0]], [[[0.0, 0, 0], [7, 0, 0]]])
    assert classifier(points).numpy().tolist() == [[5]]


def test_bad_settings_are_refused():
    for make, message in (
        (lambda: L.SparseMaxPooling3D(0), "pool_size"),
        (lambda: L.SparseAveragePooling3D(divisor="all"), "divisor"),
        (lambda: L.SparseUpSampling3D((2, 2)), "size"),
        (lambda: L.Voxelize(0), "voxel_size"),
        (lambda: L.Voxelize(1, origin=2, point_range=(0, 0, 0, 1, 1, 1)), "origin"),
        (lambda: L.Voxelize(1, coalesce_mode="mean"), "coalesce_mode"),
        (lambda: L.Voxelize(1)(tf.zeros([2, 3])), "takes \\[points, features\\]"),
        (lambda: L.Devoxelize("cubic"), "mode"),
    ):
        with pytest.raises(ValueError, match=message):
            make()
