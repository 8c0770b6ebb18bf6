"""Trains a small sparse U-Net with `model.fit`, and scores it on points that it has not seen.

It learns from generated streets, or from one part of a labelled scan.
"""

import argparse
import itertools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

import voxelflow as vf
from labelled_scans import UNLABELLED, LabelledScan, read_labelled
from scan_picture import draw_labels

EPOCHS, STEPS, BATCH = 14, 50, 2
VIEW_POINTS = 20_000
MOST_POINTS = 1_000_000
HELD_OUT = 0.3

Array = NDArray[Any]
Cloud = tuple[Array, Array, Array]
"""Points, features and labels."""


class Task(NamedTuple):
    training: Sequence[Cloud]
    unseen: Sequence[Cloud]
    classes: Sequence[str]
    voxel_size: float
    unseen_name: str


def generated_streets() -> Task:
    def street(seed: int) -> Cloud:
        points, _, labels = vf.synthetic.street_scan(seed, beams=40, columns=512)
        return points, np.c_[points[:, 2], np.ones(len(points), np.float32)], labels

    streets = [street(seed) for seed in range(48)]
    return Task(streets[8:], streets[:8], vf.synthetic.STREET_CLASSES, 0.25, "8 unseen streets")


def one_scan(scan: LabelledScan) -> Task:
    """Holds out one end of the scan's longer side."""
    kept = np.random.default_rng(0).permutation(len(scan.points))[:MOST_POINTS]
    if len(kept) < len(scan.points):
        print(f"Using {len(kept):,} of the {len(scan.points):,} points, chosen at random")
    cloud = points, _, labels = tuple(column[kept] for column in scan[:3])
    axis = points[:, :2].std(axis=0).argmax()
    border = np.quantile(points[labels != UNLABELLED, axis], 1 - HELD_OUT)
    unseen = points[:, axis] > border
    if not np.any(labels[unseen] != UNLABELLED):
        raise ValueError("the scan's labelled points are too few to hold a region out")
    parts = [[tuple(column[mask] for column in cloud)] for mask in (~unseen, unseen)]
    name = f"the held-out region {'xy'[axis]} > {border:.1f}"
    return Task(*parts, scan.classes, fitting_voxel_size(points), name)


def fitting_voxel_size(points: Array) -> float:
    """Scans differ in density and in units, so this finds a size that merges about three points."""
    size = max(np.ptp(points, axis=0).max(), np.abs(points).max() * 1e-3) / 4096
    while len(vf.sparse_quantize(points, size).counts) > max(len(points) / 3, 8):
        size *= 1.25
    return float(f"{size:.2g}")


def views(clouds: Sequence[Cloud]) -> Iterator[Cloud]:
    """Endless parts of the clouds, each turned, mirrored and scaled at random."""
    rng = np.random.default_rng(0)
    for points, features, labels in itertools.cycle(clouds):
        center = rng.choice(points)
        offsets = points - center
        count = min(VIEW_POINTS, len(points))
        near = np.argpartition(np.hypot(offsets[:, 0], offsets[:, 1]), count - 1)[:count]
        angle = rng.uniform(0, 2 * np.pi)
        cos, sin, mirror = np.cos(angle), np.sin(angle), rng.choice([-1, 1])
        turn = np.array([[cos, sin, 0], [-sin * mirror, cos * mirror, 0], [0, 0, 1]])
        turn = (turn * rng.uniform(0.9, 1.1)).astype(points.dtype)
        yield center + offsets[near] @ turn, features[near], labels[near]


def train(task: Task, epochs: int) -> keras.Model:
    specs = tuple(tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in task.training[0])
    clouds = tf.data.Dataset.from_generator(lambda: views(task.training), output_signature=specs)
    batches = vf.data.batch_clouds(clouds, BATCH, ignore_class=UNLABELLED)

    widths = (16, 32, 48, 64, 48, 32, 32)
    model = vf.models.MinkUNet(len(task.classes), task.voxel_size, widths, depths=1)
    rate = keras.optimizers.schedules.CosineDecay(1e-2, epochs * STEPS)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(rate), loss, weighted_metrics=["accuracy"])
    model.fit(batches, epochs=epochs, steps_per_epoch=STEPS, shuffle=False, verbose=2)
    return model


def scores(truth: Array, predicted: Array) -> tuple[float, dict[int, float]]:
    """The accuracy, and the IoU of each class that the truth has."""
    truth, predicted = truth[truth != UNLABELLED], predicted[truth != UNLABELLED]
    pairs = {label: (truth == label, predicted == label) for label in np.unique(truth)}
    return np.mean(truth == predicted), {
        k: np.sum(a & b) / np.sum(a | b) for k, (a, b) in pairs.items()
    }


def report(task: Task, predicted: Array) -> None:
    seen, truth = (np.concatenate([c[2] for c in part]) for part in (task.training, task.unseen))
    majority = np.bincount(seen[seen != UNLABELLED]).argmax()
    print(f"\nOn {task.unseen_name}, {np.sum(truth != UNLABELLED):,} labelled points:")
    for label, iou in scores(truth, predicted)[1].items():
        print(f"  {task.classes[label]:<18} IoU {iou:6.1%}  {np.sum(truth == label):>7,} points")
    guesses = {
        "U-Net": predicted,
        f"Majority class ({task.classes[majority]})": truth * 0 + majority,
    }
    for name, guess in guesses.items():
        accuracy, ious = scores(truth, guess)
        print(f"{name}: accuracy {accuracy:.1%}, mean IoU {np.mean(list(ious.values())):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", nargs="?", type=Path, help="a labelled .bin, .npy, .las or .laz")
    parser.add_argument("--output", type=Path, default=Path("build/segment_scan.png"))
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be positive")
    try:
        task = one_scan(read_labelled(options.input)) if options.input else generated_streets()
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    count, classes = sum(len(cloud[0]) for cloud in task.training), len(task.classes)
    print(f"Training on {count:,} points of {classes} classes, voxel size {task.voxel_size}")

    keras.utils.set_random_seed(0)
    model = train(task, options.epochs)
    predicted = model.predict(vf.data.batch_clouds(task.unseen, BATCH), verbose=0).argmax(axis=1)
    report(task, predicted)
    points, _, truth = task.unseen[0]
    draw_labels(points, truth, predicted[: len(points)], task.classes, options.output)
    print("Wrote", options.output)


if __name__ == "__main__":
    main()
