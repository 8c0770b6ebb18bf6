import keras
import numpy as np
import pytest
import tensorflow as tf

import voxelflow as vf
from tests.reference import bev as reference
from tests.support import ROOT, run_python

FRUSTUM = {"image_size": (30, 50), "depths": [2, 3.5, 5], "lower": (-5, -4, -3), "cell_size": 2}
SIZE = {"bev_h": 4, "bev_w": 5, "bev_d": 2}


def cameras(rng, batch=2):
    rigs = [vf.synthetic.camera_rig((30, 50), seed) for seed in range(batch)]
    intrinsics, to_ego = map(np.array, zip(*rigs, strict=True))
    return {
        "features": rng.normal(size=(batch, 6, 2, 3, 7)).astype(np.float32),
        "intrinsics": intrinsics,
        "camera_to_ego": to_ego,
        "post_rots": np.tile(np.diag(np.float32([1.1, 0.9, 1])), (batch, 6, 1, 1)),
        "post_trans": np.tile(np.float32([2, -1, 0]), (batch, 6, 1)),
    }


def geometry(inputs):
    rig = {name: x for name, x in inputs.items() if name != "features"}
    return vf.frustum_geometry(feature_size=(2, 3), **FRUSTUM, **rig)


def functional(layer, example):
    def symbol(path, x):
        return keras.Input(x.shape[1:], dtype=x.dtype.name, name="_".join(map(str, path)))

    inputs = keras.tree.pack_sequence_as(
        example, [symbol(*item) for item in keras.tree.flatten_with_path(example)]
    )
    return keras.Model(inputs, layer(inputs))


@pytest.mark.parametrize("mode", ["pool", "align"])
@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
def test_lift_splat_is_a_softmax_head_and_a_splat(rng, mode, layout):
    inputs = cameras(rng)
    features = inputs["features"]
    if layout == "channels_first":
        inputs["features"] = np.moveaxis(features, -1, 2)
    layer = vf.layers.LiftSplat(4, **FRUSTUM, **SIZE, mode=mode, data_format=layout)
    model = functional(layer, inputs)
    layer.bias.assign(rng.normal(size=7))
    head = np.moveaxis(features @ layer.kernel.numpy() + layer.bias.numpy(), -1, 2)
    depth = np.exp(head[:, :, :3]) / np.exp(head[:, :, :3]).sum(2, keepdims=True)
    volume = np.einsum("bndij,bncij->bndijc", depth, head[:, :, 3:])
    want = reference.splat(volume, reference.weights(geometry(inputs).numpy(), **SIZE, mode=mode))
    want = want if layout == "channels_last" else np.moveaxis(want, -1, 1)
    assert model.output.shape == (None, *want.shape[1:])
    np.testing.assert_allclose(model(inputs), want, atol=1e-5)
    plan = vf.bev_plan(geometry(inputs), mode=mode, **SIZE)
    np.testing.assert_allclose(
        layer({"features": inputs["features"], "geom": plan}), want, atol=1e-5
    )


def test_models_survive_saving(rng, tmp_path):
    inputs = cameras(rng)
    geom, images = geometry(inputs).numpy(), inputs["features"]
    depth = rng.random(geom.shape[:-1], np.float32)
    plan = vf.bev_plan(geom, mode="align", center=0, **SIZE)
    for layer, example in (
        (vf.layers.LiftSplat(4, **FRUSTUM, **SIZE, mode="align", center=0.25), inputs),
        (
            vf.layers.LiftSplat(4, **FRUSTUM, **SIZE, mode="align"),
            {"features": images, "geom": plan},
        ),
        (vf.layers.VoxelPool(**SIZE, rounding="trunc", data_format="channels_first"), [geom, geom]),
        (vf.layers.VoxelAlign(**SIZE, center=0), [depth, images, plan]),
    ):
        model = functional(layer, example)
        model.save(tmp_path / "model.keras")
        loaded = keras.saving.load_model(tmp_path / "model.keras")
        assert loaded.output.shape[1:] == layer(example).shape[1:]
        np.testing.assert_allclose(loaded.predict(example, verbose=0), layer(example), atol=1e-5)


def test_an_exported_model_takes_any_batch_and_feature_size(rng, tmp_path):
    inputs = cameras(rng, 3)
    symbols = {name: keras.Input(x.shape[1:], name=name) for name, x in inputs.items()}
    symbols["features"] = keras.Input((6, None, None, 7), name="features")
    model = keras.Model(symbols, vf.layers.LiftSplat(4, **FRUSTUM, **SIZE)(symbols))
    model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(loaded.serve(inputs), model(inputs), atol=1e-5)


@pytest.mark.parametrize(
    ("policy", "jit_compile"),
    [("float32", True), ("mixed_bfloat16", False), ("mixed_float16", True)],
)
def test_fit(rng, policy, jit_compile):
    keras.utils.set_random_seed(0)
    inputs = cameras(rng)
    target = vf.layers.LiftSplat(4, **FRUSTUM, **SIZE)(inputs).numpy()
    model = functional(vf.layers.LiftSplat(4, **FRUSTUM, **SIZE, dtype=policy), inputs)
    model.compile(keras.optimizers.Adam(0.05), "mse", jit_compile=jit_compile)
    steps = tf.data.Dataset.from_tensors((inputs, target)).repeat(40)
    before = np.mean((tf.cast(model(inputs), tf.float32) - target) ** 2)
    model.fit(steps, verbose=0, shuffle=False)
    assert model(inputs).dtype == policy.removeprefix("mixed_")
    assert np.mean((tf.cast(model(inputs), tf.float32) - target) ** 2) < 0.1 * before


def test_mixed_precision_does_not_round_positions():
    geom = np.reshape(np.float32([299.5, 0, 0]), (1, 1, 1, 1, 1, 3))
    bev = vf.layers.VoxelPool(1, 400, dtype="mixed_bfloat16")([np.ones((1,) * 6), geom])
    assert (bev.dtype, np.argmax(bev)) == (tf.bfloat16, 299)


def test_bad_input(rng):
    with pytest.raises(ValueError, match="takes a dict of features, intrinsics"):
        vf.layers.LiftSplat(4, **FRUSTUM, **SIZE)({**cameras(rng), "post_rot": np.eye(3)})
    with pytest.raises(ValueError, match=r"takes \[volume, geom\]"):
        vf.layers.VoxelPool(4, 5)(np.ones((1,) * 6))
    with pytest.raises(ValueError, match="mode must be"):
        vf.layers.LiftSplat(4, **FRUSTUM, **SIZE, mode="nearest")


def test_a_volume_of_640_mb_is_never_stored():
    code = """
        import sys
        sys.path.insert(0, sys.argv[1])
        import numpy as np, tensorflow as tf, voxelflow as vf
        from benchmarks.rigs import SETTINGS

        def megabytes(field):
            status = open("/proc/self/status").read()
            return int(status.split(field + ":")[1].split()[0]) / 1e3

        size = SETTINGS["BEVFusion"]
        rig = (x[None] for x in vf.synthetic.camera_rig(size.image_size))
        with tf.device("CPU"):
            geom = vf.frustum_geometry(*rig, *size[1:4], size.lower, size.cell_size)
            inputs = [tf.ones((1, 6, 118, 32, 88)), tf.ones((1, 6, 80, 32, 88))]
            upstream = tf.ones((1, 80, 360, 360))
            before = megabytes("VmRSS")
            with tf.GradientTape() as tape:
                tape.watch(inputs)
                bev = vf.voxel_align_fast(*inputs, geom, 360, 360)
            outputs = [bev, *tape.gradient(bev, inputs, upstream)]
        print(megabytes("VmHWM") - before - sum(4e-6 * x.shape.num_elements() for x in outputs))
    """
    assert float(run_python(code, ROOT)) < 200
