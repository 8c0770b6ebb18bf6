import json

import numpy as np
import pytest
import tensorflow as tf

import voxelflow as vf
from tests.reference import bev as reference
from tests.support import data_file

GRID = {"depths": [2, 3.5, 9], "lower": (-8, -6, -2), "cell_size": (0.5, 0.4, 4)}


def calibration(rng):
    """Two rigs, with skewed matrices and augmentations that mix all three coordinates."""
    rigs = [vf.synthetic.camera_rig((30, 50), seed) for seed in (0, 1)]
    intrinsics, to_ego = (np.array(x, np.float64) for x in zip(*rigs, strict=True))
    return {
        "intrinsics": intrinsics + rng.normal(0, 0.01, intrinsics.shape),
        "camera_to_ego": np.diag([-1.1, 0.9, 1, 1]) @ to_ego,
        "post_rots": np.eye(3) + rng.normal(0, 0.02, intrinsics.shape),
        "post_trans": rng.normal(size=(2, 6, 3)),
    }


@pytest.mark.parametrize("feature_size", [(3, 5), (1, 1), (0, 4)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-7)])
def test_the_formula(rng, feature_size, dtype, tolerance):
    arrays = {name: x.astype(dtype) for name, x in calibration(rng).items()}
    geom = vf.frustum_geometry(image_size=(30, 50), feature_size=feature_size, **GRID, **arrays)
    wide = [x.astype(np.float64) for x in arrays.values()]
    want = reference.frustum(*wide[:2], (30, 50), feature_size, *GRID.values(), *wide[2:])
    assert geom.dtype == dtype
    np.testing.assert_allclose(geom, want, tolerance, 1e-11)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_defaults_with_unknown_dimensions(rng, jit_compile):
    intrinsics, to_ego, rots, trans = calibration(rng).values()

    @tf.function(
        input_signature=[tf.TensorSpec([None] * 4, tf.float64)] * 2, jit_compile=jit_compile
    )
    def geometry(intrinsics, to_ego):
        size = tf.shape(to_ego)
        return vf.frustum_geometry(intrinsics, to_ego, (30, 50), (size[0], size[1]), **GRID)

    identity = np.broadcast_to(np.eye(3), rots.shape), 0 * trans
    want = reference.frustum(intrinsics, to_ego, (30, 50), (2, 6), *GRID.values(), *identity)
    np.testing.assert_allclose(geometry(intrinsics, to_ego), want, 0, 1e-11)


def test_a_camera_of_zeros_adds_nothing(rng):
    arrays = calibration(rng)
    arrays["intrinsics"][1] = 0
    geom = vf.frustum_geometry(image_size=(30, 50), feature_size=(3, 5), **GRID, **arrays)
    bev = vf.voxel_pool(np.ones((2, 6, 3, 3, 5, 1)), geom, 30, 32)
    assert np.any(bev, axis=(1, 2, 3)).tolist() == [True, False]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("intrinsics", np.ones((6, 3, 3))),
        ("intrinsics", np.ones((2, 6, 3, 3), np.float16)),
        ("camera_to_ego", np.ones((2, 6, 3, 4))),
        ("post_trans", np.ones((2, 5, 3))),
        ("image_size", (0, 50)),
        ("feature_size", (3, -1)),
        ("feature_size", (3, 5, 7)),
        ("depths", [[1.0]]),
        ("lower", (0, 0)),
        ("cell_size", (1, 0, 1)),
    ],
)
def test_bad_input(rng, name, value):
    call = {"image_size": (30, 50), "feature_size": (3, 5), **GRID, **calibration(rng), name: value}
    with pytest.raises(ValueError, match=f"{name} must"):
        vf.frustum_geometry(**call)


@pytest.mark.large
def test_a_real_sweep_seen_by_its_cameras_lands_on_its_own_footprint():
    """The projection uses the data set's own matrices, and nothing of the package."""
    rig = json.loads(data_file("lidar/nuscenes_six_cameras.json").read_text())["cameras"].values()
    points = np.fromfile(data_file("lidar/nuscenes_n015_lidar_top.pcd.bin"), "<f4").reshape(-1, 5)
    points = np.c_[points[:, :3], np.ones(len(points))]
    depths, (h, w), lower = np.arange(2, 50, 0.25), (45, 200), np.array([-30, -40, -6])
    depth, landed = np.zeros((1, 6, len(depths), h, w), np.float32), []
    for n, camera in enumerate(rig):
        x, y, z = np.array(camera["intrinsics"]) @ (camera["lidar_to_camera"] @ points.T)[:3]
        at = np.rint([(z - 2) / 0.25, y / z * (h - 1) / 899, x / z * (w - 1) / 1599]).astype(int)
        seen = np.all((at.T >= 0) & (depth.shape[2:] > at.T), axis=1)
        np.add.at(depth[0, n], tuple(at[:, seen]), 1)
        landed.append(points[seen, :3])
    matrices = (np.float32([[c[key] for c in rig]]) for key in ("intrinsics", "camera_to_lidar"))
    geom = vf.frustum_geometry(*matrices, (900, 1600), (h, w), depths, lower, (1, 1, 20))
    bev = vf.voxel_pool_fast(depth, np.ones((1, 6, 1, h, w), np.float32), geom, 80, 60)[
        0, 0
    ].numpy()

    x, y, _ = (np.concatenate(landed) - lower).T
    footprint = np.histogram2d(y, x, (80, 60), ((0, 80), (0, 60)))[0]
    assert footprint.sum() > 15000

    def overlap(other):
        return np.minimum(bev, other).sum() / other.sum()

    # Rounding to pixels and depth bins moves a point by up to 0.13 cells.
    assert overlap(footprint) > 0.93
    assert (
        max(map(overlap, (footprint[::-1], np.roll(footprint, 1, 0), np.roll(footprint, 1, 1))))
        < 0.8
    )
