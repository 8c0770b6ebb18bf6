import runpy
from pathlib import Path

import numpy as np

from benchmarks.rigs import SETTINGS

# The package itself would import TensorFlow.
SYNTHETIC = Path(__file__).parents[3] / "python/voxelflow/synthetic.py"


def geometry(timer, setting):
    rig = runpy.run_path(str(SYNTHETIC))["camera_rig"](setting.image_size)
    unchanged = np.tile(np.eye(3), (6, 1, 1)), np.zeros((6, 3))
    sizes = zip(setting.image_size, setting.feature_size, strict=True)
    vs, us = (np.linspace(0, pixels - 1, count) for pixels, count in sizes)
    return timer.ours(
        "VoxelflowFrustumGeometry",
        *(np.float32([x] * setting.batch) for x in (*rig, *unchanged)),
        *map(np.float64, (us, vs, setting.depths, setting.lower, setting.cell_size)),
    )[0][0]


def time_setting(timer, title, setting):
    geom, side, (depth, images) = geometry(timer, setting), setting.side, setting.factors()
    volume = depth[..., None] * images[:, :, None]
    options = {"bev_h": side, "bev_w": side, "bev_d": 1, "data_format": "channels_last"}
    options |= {"rounding": "floor", "center": 0.5, "precise": False}
    for name, mode, op, features, planned, peers in (
        ("voxel_pool", "pool", "", [volume], False, ["index_add_", "index_add_masked"]),
        ("voxel_pool_fast, plan given", "pool", "Fast", [depth, images], True, ["embedding_bag"]),
        ("voxel_align_fast", "align", "Fast", [depth, images], False, ["bilinear_scatter"]),
    ):
        options["mode"] = mode
        plan, planning = timer.ours("VoxelflowBevPlan", geom, **options)
        (bev,), forward = timer.ours(f"VoxelflowBevSplat{op}", *features, *plan, **options)
        factors = features if op else []
        _, backward = timer.ours(f"VoxelflowBevSplat{op}Grad", bev, *factors, *plan, **options)
        forward += 0 if planned else planning
        for suffix, upstream, ours in (
            ("", None, forward),
            (", training", bev, forward + backward),
        ):

            def theirs(_, arguments=(*features, geom, side, upstream), peers=peers):
                from benchmarks.peers import bev as plain

                return {peer: getattr(plain, peer)(*arguments, timer.device) for peer in peers}

            timer.row(f"{name}, {title}{suffix}", ours, 2, theirs)


def run(timer):
    for title in ("Lift-Splat", "BEVDet"):
        setting = SETTINGS[title]
        tiny = setting._replace(
            feature_size=(1, 2),
            depths=[5, 9],
            channels=4,
            side=8,
            lower=-4 * np.array(setting.cell_size),
        )
        time_setting(timer, title, timer.size(setting, tiny))
