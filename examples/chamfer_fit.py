"""Trains a small Keras model with the Chamfer loss to fold a flat sheet onto a cloud."""

import argparse
import sys
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

import voxelflow as vf

TARGET_POINTS = 16384
SHEET_POINTS = 8192
EPOCHS, STEPS = 10, 120


def load(path: Path | None) -> NDArray[np.float32]:
    """A sample of the cloud's finite points, centred and scaled to unit spread."""
    if path is None:
        points = vf.synthetic.surface(TARGET_POINTS)
    else:
        points = vf.io.read_points(path).positions
        points = points[np.isfinite(points).all(axis=1)]
        if not len(points):
            raise ValueError(f"{path} holds no finite point")
    points = np.random.default_rng(0).permutation(points)[:TARGET_POINTS]
    points = points - points.mean(axis=0)
    return (points / (points.std(axis=0).max() or 1)).astype(np.float32)


def folding_model() -> keras.Model:
    """Moves each point of the sheet by a function of its place."""
    sheet = keras.Input((None, 3))
    waves = keras.initializers.RandomNormal(stddev=3)
    hidden = keras.ops.sin(keras.layers.Dense(64, kernel_initializer=waves)(sheet))
    for _ in range(2):
        hidden = keras.layers.Dense(96, "relu")(hidden)
    return keras.Model(sheet, sheet + keras.layers.Dense(3, kernel_initializer="zeros")(hidden))


def draw(clouds: dict[str, NDArray[np.float32]], path: Path) -> None:
    figure = plt.figure(figsize=(13, 4.2), layout="constrained")
    low, high = np.percentile(clouds["Target"], [0.5, 99.5], axis=0)
    low, high = low - 0.1, high + 0.1
    for place, (title, points) in enumerate(clouds.items(), 1):
        axes = figure.add_subplot(1, len(clouds), place, projection="3d", title=title)
        axes.scatter(*points.T, c=points[:, 2], vmin=low[2], vmax=high[2], s=1.5, linewidths=0)
        axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), zlim=(low[2], high[2]))
        axes.set_box_aspect(high - low, zoom=1.3)
        axes.view_init(elev=50)
        axes.set_axis_off()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", nargs="?", type=Path, help="a cloud; a generated one by default")
    parser.add_argument("--output", type=Path, default=Path("build/chamfer_fit.png"))
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    options = parser.parse_args()
    try:
        target = load(options.input)[None]
    except (OSError, ValueError) as error:
        sys.exit(str(error))

    keras.utils.set_random_seed(0)
    sheet = np.random.uniform(-1.5, 1.5, (1, SHEET_POINTS, 3)).astype(np.float32)
    sheet[..., 2] = 0
    model = folding_model()
    rate = keras.optimizers.schedules.CosineDecay(5e-3, options.epochs * STEPS)
    loss = vf.losses.ChamferDistance(squared=False)
    model.compile(keras.optimizers.Adam(rate), loss, metrics=[vf.metrics.FScore(0.05)])

    before = model(sheet).numpy()
    batches = tf.data.Dataset.from_tensors((sheet, target)).repeat(STEPS)
    model.fit(batches, epochs=options.epochs, shuffle=False, verbose=2)
    after = model(sheet).numpy()

    clouds = {
        f"{name}: Chamfer distance {loss(target, cloud):.3f}": cloud[0]
        for name, cloud in (("Before", before), ("After", after))
    }
    print(*clouds, sep="\n")
    draw({**clouds, "Target": target[0]}, options.output)
    print("Wrote", options.output)


if __name__ == "__main__":
    main()
