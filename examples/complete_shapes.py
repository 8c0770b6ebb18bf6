"""Trains a PointNet++ encoder and a folding decoder to complete shapes from one half."""

import argparse
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

import voxelflow as vf

PARTIAL_POINTS, WHOLE_POINTS = 256, 1024
PATCHES, PATCH_SIDE = 64, 4
TRAINING_SHAPES, BATCH = 1600, 16

# Each kind is an outline of (radius, height) corners, swept around a circle or a square.
_TURN = np.linspace(0, 2 * np.pi, 33)
KINDS = {
    "box": [(0, -1), (1, -1), (1, 1), (0, 1)],
    "cone": [(0, -1), (1, -1), (0, 1)],
    "ring": list(zip(0.78 + 0.22 * np.cos(_TURN), 0.3 * np.sin(_TURN), strict=True)),
    "ellipsoid": list(zip(np.sin(_TURN / 2), np.cos(_TURN / 2), strict=True)),
    "table": [(0, 1), (1, 1), (0.12, 0.9), (0.12, -0.9), (0.55, -1)],
}

Points = NDArray[np.float32]


def whole_shape(rng: np.random.Generator, kind: str) -> Points:
    """Points spread evenly over a shape of random proportions."""
    corners = np.array(KINDS[kind], float)
    along = np.linspace(0, len(corners) - 1, 400)
    radius, height = (np.interp(along, range(len(corners)), column) for column in corners.T)
    area = radius * np.hypot(np.gradient(radius), np.gradient(height))
    chosen = rng.choice(len(along), WHOLE_POINTS, p=area / area.sum())
    angle = rng.uniform(0, 2 * np.pi, WHOLE_POINTS)
    around = np.stack([np.cos(angle), np.sin(angle)], axis=1)
    if kind == "box":
        around *= 0.8 / np.abs(around).max(axis=1, keepdims=True)
    points = np.hstack([around * radius[chosen, None], height[chosen, None]])
    return (points * rng.uniform(0.55, 1, 3)).astype(np.float32)


def make_shapes(count: int, seed: int) -> tuple[Points, Points]:
    """Halves, cut off by upright planes in random directions, and the whole shapes."""
    rng = np.random.default_rng(seed)
    wholes = np.stack([whole_shape(rng, list(KINDS)[i % len(KINDS)]) for i in range(count)])
    halves = []
    for whole, angle in zip(wholes, rng.uniform(0, 2 * np.pi, count), strict=True):
        kept = whole[whole[:, :2] @ [np.cos(angle), np.sin(angle)] > 0]
        halves.append(kept[:PARTIAL_POINTS])
    return np.stack(halves), wholes


def fold(code: keras.KerasTensor) -> keras.KerasTensor:
    """Places coarse points, and folds a small square of points around each."""
    width = 64
    coarse = keras.layers.Dense(PATCHES * 3)(code)
    coarse = keras.layers.Reshape((PATCHES, 1, 3))(coarse)
    steps = np.linspace(-1, 1, PATCH_SIDE, dtype=np.float32)
    square = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    # A patch's frame, and what bends it, come from the shape's code and the patch's place.
    context = keras.layers.Reshape((1, 1, width))(keras.layers.Dense(width)(code))
    context = keras.ops.relu(context + keras.layers.Dense(width)(coarse))
    sheet = keras.ops.zeros_like(coarse[..., :1]) + square
    hidden = keras.ops.tanh(keras.layers.Dense(32)(context) + keras.layers.Dense(32)(sheet))
    return keras.layers.Reshape((-1, 3))(coarse + 0.2 * keras.layers.Dense(3)(hidden))


def completion_model() -> keras.Model:
    partial = keras.Input((None, 3))
    level = vf.layers.SetAbstraction(48, radius=0.25, k=12, mlp=[16, 32])([partial, partial])
    centres, features = vf.layers.SetAbstraction(16, radius=0.6, k=12, mlp=[64, 64])(level)
    features = keras.layers.Dense(192, "relu")(keras.layers.Concatenate()([centres, features]))
    code = keras.layers.Dense(192, "relu")(keras.layers.GlobalMaxPooling1D()(features))
    return keras.Model(partial, fold(code))


def draw(rows: dict[str, Points], path: Path) -> None:
    figure = plt.figure(figsize=(12, 7), layout="constrained")
    for panel, (title, clouds) in zip(figure.subfigures(len(rows)), rows.items(), strict=True):
        panel.suptitle(title)
        all_axes = panel.subplots(1, len(clouds), subplot_kw={"projection": "3d"})
        for axes, cloud in zip(all_axes, clouds, strict=True):
            vf.plot.points(cloud, ax=axes, size=5, vmin=-1, vmax=1)
            axes.set(xlim=(-1, 1), ylim=(-1, 1), zlim=(-1, 1))
            axes.set_box_aspect((1, 1, 1), zoom=1.3)
            axes.set_axis_off()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("build/complete_shapes.png"))
    parser.add_argument("--epochs", type=int, default=25)
    options = parser.parse_args()

    keras.utils.set_random_seed(0)
    model = completion_model()
    rate = keras.optimizers.schedules.CosineDecay(3e-3, options.epochs * TRAINING_SHAPES // BATCH)
    loss = vf.losses.ChamferDistance(squared=False)
    model.compile(keras.optimizers.Adam(rate), loss)
    model.fit(*make_shapes(TRAINING_SHAPES, 0), batch_size=BATCH, epochs=options.epochs, verbose=2)

    halves, wholes = make_shapes(100, seed=1)
    completed = model(halves).numpy()
    print(f"Chamfer distance of unseen halves: {loss(wholes, halves):.3f}")
    print(f"Chamfer distance of their completions: {loss(wholes, completed):.3f}")
    moved = tf.reduce_mean(vf.earth_movers_distance(wholes, completed))
    print(f"Earth mover's distance of their completions: {moved:.3f}")
    rows = {"Unseen halves": halves, "Completed": completed, "Whole shapes": wholes}
    draw({title: clouds[: len(KINDS)] for title, clouds in rows.items()}, options.output)
    print("Wrote", options.output)


if __name__ == "__main__":
    main()
