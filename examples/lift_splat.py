"""From six cameras to a bird's-eye-view map.

First a check of the geometry: a LiDAR sweep is projected into the cameras as one-hot depth, lifted
and splatted, and must land on its own footprint. Then a small LiftSplat model learns to map the
obstacles of generated streets from the same cameras.

    python examples/lift_splat.py
    python examples/lift_splat.py --rig nuscenes_six_cameras.json --sweep lidar_top.pcd.bin

The rig's JSON has "lidar_to_ego", and "cameras" that each have "image_height", "image_width",
"intrinsics" and "lidar_to_camera".
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import keras
import matplotlib.pyplot as plt
import numpy as np

import voxelflow as vf

IMAGE_SIZE = (225, 400)
# Heights from 0.4 m up leave the road out.
LOWER, CELL_SIZE, SIDE = (-24, -24, 0.4), (0.5, 0.5, 4), 96
GRID = {"lower": LOWER, "cell_size": CELL_SIZE}
ROAD_TO_SENSOR = np.array([0, 0, 1.7])


class Rig(NamedTuple):
    intrinsics: np.ndarray
    camera_to_ego: np.ndarray


def read_rig(path: Path) -> tuple[Rig, np.ndarray]:
    """The cameras, with their images scaled to IMAGE_SIZE, and the LiDAR's pose."""
    rig = json.loads(path.read_text())
    intrinsics, poses = [], []
    for camera in rig["cameras"].values():
        down, across = np.divide(IMAGE_SIZE, (camera["image_height"], camera["image_width"]))
        intrinsics.append(np.diag([across, down, 1]) @ camera["intrinsics"])
        poses.append(rig["lidar_to_ego"] @ np.linalg.inv(camera["lidar_to_camera"]))
    return Rig(np.float32(intrinsics), np.float32(poses)), np.array(rig["lidar_to_ego"])


def transform(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def project(points: np.ndarray, rig: Rig, size: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """For each sighting of a point, the farthest first: its pixel `[3,S]`, depth and index."""
    sightings = []
    for camera, (intrinsics, pose) in enumerate(zip(*rig, strict=True)):
        x, y, depth = intrinsics @ transform(np.linalg.inv(pose), points).T
        (ahead,) = np.nonzero(depth > 1)
        scale = np.subtract(size, 1) / np.subtract(IMAGE_SIZE, 1)
        pixel = np.rint(np.stack([y, x], 1)[ahead] / depth[ahead, None] * scale)
        seen = np.all((pixel >= 0) & (pixel < size), axis=1)
        sightings.append(np.c_[np.full(len(ahead), camera), pixel, depth[ahead], ahead][seen])
    table = np.concatenate(sightings)
    table = table[np.argsort(-table[:, 3])]
    return table[:, :3].T.astype(int), table[:, 3], table[:, 4].astype(int)


def footprint(points: np.ndarray) -> np.ndarray:
    """The number of points in each cell, with y as the row."""
    cells = ((points - LOWER) / CELL_SIZE)[:, ::-1]
    return np.histogramdd(cells, [[0, 1], np.arange(SIDE + 1), np.arange(SIDE + 1)])[0][0]


def splat_sweep(points: np.ndarray, rig: Rig) -> tuple[np.ndarray, np.ndarray]:
    """The map from one-hot depth, and the footprint of the points that the cameras see."""
    size, depths = (57, 134), np.linspace(1, 35, 273)
    (camera, row, column), distance, index = project(points, rig, size)
    bins = np.rint((distance - depths[0]) / (depths[1] - depths[0])).astype(int)
    depth = np.zeros((1, len(rig.intrinsics), len(depths), *size), np.float32)
    np.add.at(depth[0], tuple(np.stack([camera, bins, row, column])[:, bins < len(depths)]), 1)

    geom = vf.frustum_geometry(*(x[None] for x in rig), IMAGE_SIZE, size, depths, **GRID)
    bev = vf.voxel_pool_fast(depth, np.ones_like(depth[:, :, :1]), geom, SIDE, SIDE)
    return bev.numpy()[0, 0], footprint(points[index])


def street(seed: int, rig: Rig) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """A model's inputs and target. Features stand in for a backbone's: class, and noisy depth."""
    scan, rng = vf.synthetic.street_scan(seed, beams=32, columns=512), np.random.default_rng(seed)
    points, size, classes = scan.points + ROAD_TO_SENSOR, (12, 32), len(vf.synthetic.STREET_CLASSES)
    pixels, depth, index = project(points, rig, size)
    guess = np.log(depth * rng.normal(1, 0.03, len(depth))) - 2
    features = np.zeros((len(rig.intrinsics), *size, classes + 1), np.float32)
    features[tuple(pixels)] = np.c_[np.eye(classes)[scan.labels[index]], guess]
    return {"features": features, **rig._asdict()}, np.float32(footprint(points) > 0)[..., None]


def train(rig: Rig, epochs: int) -> tuple[np.ndarray, np.ndarray]:
    """The predicted and the true obstacles of eight streets that the model has not seen."""
    streets = [street(seed, rig) for seed in range(56)]
    (x, y), (test_x, test_y) = (
        keras.tree.map_structure(lambda *arrays: np.stack(arrays), *part)
        for part in (streets[8:], streets[:8])
    )
    inputs = {name: keras.Input(array.shape[1:], name=name) for name, array in x.items()}
    features = keras.layers.Dense(32, "relu")(keras.layers.Dense(32, "relu")(inputs["features"]))
    bev = vf.layers.LiftSplat(
        8, IMAGE_SIZE, np.arange(2, 30, 0.7), **GRID, bev_h=SIDE, bev_w=SIDE, mode="align"
    )({**inputs, "features": features})
    bev = keras.layers.Conv2D(8, 3, padding="same", activation="relu")(bev)
    head = keras.layers.Conv2D(
        1, 3, padding="same", bias_initializer=keras.initializers.Constant(-3)
    )
    model = keras.Model(inputs, head(bev))
    model.compile(keras.optimizers.Adam(0.01), keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit(x, y, batch_size=2, epochs=epochs, verbose=2)
    return np.asarray(keras.ops.sigmoid(model.predict(test_x, verbose=0)))[..., 0], test_y[..., 0]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rig", type=Path, help="the calibration, as JSON")
    parser.add_argument("--sweep", type=Path, help="a point file in the LiDAR's frame")
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--output", type=Path, default=Path("build/lift_splat.png"))
    options = parser.parse_args()
    if bool(options.rig) != bool(options.sweep):
        parser.error("--rig and --sweep go together")
    keras.utils.set_random_seed(0)
    if options.rig:
        rig, lidar_to_ego = read_rig(options.rig)
        points = transform(lidar_to_ego, vf.io.read_points(options.sweep).positions)
    else:
        rig = Rig(*vf.synthetic.camera_rig(IMAGE_SIZE))
        points = vf.synthetic.street_scan(100).points + ROAD_TO_SENSOR

    splatted, own = splat_sweep(points, rig)
    predicted, true = train(rig, options.epochs)
    overlap = np.minimum(splatted, own).sum() / own.sum()
    print(f"The splatted sweep matches {overlap:.1%} of its footprint.")
    for name, chosen in (("model", predicted > 0.3), ("mean map", true.mean(0) > 0.3)):
        iou = np.minimum(chosen, true).sum() / np.maximum(chosen, true).sum()
        print(f"IoU of the obstacles in unseen streets, {name}: {iou:.2f}")

    panels = {
        "The sweep's footprint": np.log1p(own),
        "The sweep through the cameras": np.log1p(splatted),
        "Obstacles of an unseen street": true[0],
        "The model's map of it": predicted[0],
    }
    figure, axes = plt.subplots(2, 2, figsize=(9, 9), layout="constrained")
    for ax, (title, image) in zip(axes.flat, panels.items(), strict=True):
        vf.plot.bev(image, ax=ax, **GRID, cmap="magma").set_title(title)
    options.output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.output, dpi=100)
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
