"""Draws a scan's true labels beside the predicted ones, for segment_scan.py."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from numpy.typing import NDArray

import voxelflow as vf

COLORS = {
    "road": "#555a63",
    "ground": "#a58b6a",
    "sidewalk": "#c9a6d9",
    "building": "#e8a33d",
    "car": "#1f77e0",
    "pole": "#e0282e",
    "vegetation": "#2e9e44",
    "high vegetation": "#1b6e2d",
    "medium vegetation": "#58b947",
    "low vegetation": "#b5dd6a",
    "terrain": "#b5dd6a",
    "unlabelled": "#dddddd",
}
OTHER_COLORS = ["#17becf", "#e377c2", "#8c564b", "#6a3d9a", "#f2e01e", "#000080", "#ff9896", "k"]
HEADING, TILT = np.radians(25), np.radians(55)


def seen_from_aside(points: NDArray[Any]) -> NDArray[Any]:
    """The points as a distant camera sees them: right, up, and towards it."""
    right = np.array([np.cos(HEADING), -np.sin(HEADING), 0])
    ahead, above = np.cross([0, 0, 1], right), np.array([0, 0, 1])
    up = np.cos(TILT) * ahead + np.sin(TILT) * above
    return (points - points.mean(axis=0)) @ np.stack([right, up, np.cross(right, up)], axis=1)


def draw_labels(
    points: NDArray[Any],
    truth: NDArray[Any],
    predicted: NDArray[Any],
    classes: Sequence[str],
    path: Path,
) -> None:
    """A label of -1 is drawn as unlabelled."""
    names, others = [*classes, "unlabelled"], itertools.cycle(OTHER_COLORS)
    palette = np.array([to_rgb(COLORS.get(name) or next(others)) for name in names])
    view = seen_from_aside(points)
    low, high = np.percentile(view[:, :2], [2, 98], axis=0)
    margin = 0.06 * (high - low).max()
    width, height = high - low + 2 * margin
    inches = 12, min(6 * height / width, 7) + 0.9
    figure, panels = plt.subplots(1, 2, figsize=inches, layout="compressed")
    for ax, title, labels in zip(panels, ("Truth", "Prediction"), (truth, predicted), strict=True):
        vf.plot.points(view, palette[labels], ax=ax, size=np.clip(6e4 / len(points), 0.5, 12))
        ax.set(xlim=(low[0] - margin, high[0] + margin), ylim=(low[1] - margin, high[1] + margin))
        ax.set(title=title, xticks=[], yticks=[], xlabel="", ylabel="")
    shown = [Patch(color=palette[k], label=names[k]) for k in np.union1d(truth, predicted)]
    figure.legend(handles=shown, loc="outside lower center", ncols=7, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120, bbox_inches="tight")
