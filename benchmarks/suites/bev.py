import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

import voxelflow as vf
from benchmarks import scenes
from benchmarks.harness import Row, Work, training
from benchmarks.rigs import SETTINGS, Setting


def calibration(setting: Setting) -> list[np.ndarray]:
    """Intrinsics and poses: nuScenes' own, with images scaled and cut at the top, or generated."""
    height, width = setting.image_size
    if path := scenes.data_file("lidar/nuscenes_six_cameras.json"):
        cameras = json.loads(path.read_text())["cameras"].values()
        scale = width / 1600
        crop = np.array([[scale, 0, 0], [0, scale, height - 900 * scale], [0, 0, 1]])
        rig = [crop @ c["intrinsics"] for c in cameras], [c["camera_to_ego"] for c in cameras]
    else:
        rig = vf.synthetic.camera_rig(setting.image_size)
    return [np.float32([matrices] * setting.batch) for matrices in rig]


def frustum(setting: Setting) -> Work:
    sizes = setting.image_size, setting.feature_size
    grid = setting.depths, setting.lower, setting.cell_size
    return partial(vf.frustum_geometry, *map(tf.constant, calibration(setting)), *sizes, *grid)


def plain_pool(volume: tf.Tensor, geom: tf.Tensor, side: int) -> tf.Tensor:
    x, y, z = tf.unstack(tf.cast(tf.floor(geom), tf.int32), axis=-1)
    batch = volume.shape[0]
    rows = (tf.reshape(tf.range(batch), [-1, 1, 1, 1, 1]) * side + y) * side + x
    rows = tf.where((x >= 0) & (x < side) & (y >= 0) & (y < side) & (z == 0), rows, -1)
    sums = tf.math.unsorted_segment_sum(volume, rows, batch * side * side)
    return tf.reshape(sums, [batch, side, side, -1])


def work(splat: Callable[..., Any], arrays: list[np.ndarray], upstream: Any) -> Work:
    inputs = [tf.constant(array) for array in arrays]
    if upstream is None:
        return partial(splat, *inputs)
    return training(splat, *inputs, upstream=tf.constant(upstream))


def setting_rows(title: str, setting: Setting) -> Iterator[Row]:
    side, geom = setting.side, frustum(setting)()
    depth, images = setting.factors()
    volume, factors = depth[..., None] * images[:, :, None], {"depth": depth, "images": images}
    gradient = np.random.default_rng(1).random((len(depth), side, side, images.shape[-1]), "f")
    plan = vf.bev_plan(geom, side, side)
    for name, function, given, arrays, targets, peers in (
        (
            "voxel_pool",
            vf.voxel_pool,
            geom,
            {"volume": volume},
            (3, 3),
            ("index_add_", "index_add_masked"),
        ),
        (
            "voxel_pool_fast, plan given",
            vf.voxel_pool_fast,
            plan,
            factors,
            (1, 3),
            ("embedding_bag",),
        ),
        ("voxel_align_fast", vf.voxel_align_fast, geom, factors, (None, 10), ("bilinear_scatter",)),
    ):
        splat = partial(function, geom=given, bev_h=side, bev_w=side)
        features = list(arrays.values())
        for suffix, upstream, target in (
            ("", None, targets[0]),
            (", training", gradient, targets[1]),
        ):
            last = work(partial(splat, data_format="channels_last"), features, upstream)
            inputs = {**arrays, "geom": geom.numpy(), "side": side, "upstream": upstream}
            plain = {}
            if function is vf.voxel_pool:
                segment_sum = partial(plain_pool, geom=geom, side=side)
                plain = {"plain TensorFlow": work(segment_sum, features, upstream)}
            row = f"{name}, {title}{suffix}"
            yield Row(row, last, target, [f"bev.{peer}" for peer in peers], inputs, plain)
            turned = [x if x is not images else np.moveaxis(x, -1, 2) for x in features]
            first = work(splat, turned, None if upstream is None else np.moveaxis(upstream, -1, 1))
            yield Row(f"{row}, channels first", first, 0.77, ceilings={"channels last": last})
    yield Row(f"frustum_geometry, {title}", frustum(setting))
    for mode in ("pool", "align"):
        yield Row(f"bev_plan to {mode}, {title}", partial(vf.bev_plan, geom, side, side, mode))


def rows() -> Iterator[Row]:
    for title in ("Lift-Splat", "BEVDet"):
        yield from setting_rows(title, SETTINGS[title])
    setting = SETTINGS["BEVFusion"]
    side, geom = setting.side, frustum(setting)()
    splat = partial(
        vf.voxel_align_fast, geom=geom, bev_h=side, bev_w=side, data_format="channels_last"
    )
    gradient = np.ones((1, side, side, setting.channels), np.float32)
    yield Row("voxel_align_fast, BEVFusion, training", work(splat, [*setting.factors()], gradient))
