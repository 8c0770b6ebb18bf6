"""Draws images/windows.png from what the library computes on one axis."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Rectangle

import voxelflow as vf

CELLS = range(-3, 10)
ACTIVE = [-1, 0, 3, 4, 7]
INPUT, OUTPUT, EMPTY = "#4477aa", "#ee8866", "#f2f2f2"


def on_x(size: int, other: int = 1) -> tuple[int, int, int]:
    return size, other, other


def draw_cell(axes: plt.Axes, left: float, width: float, y: float, index: int, color: str) -> None:
    axes.add_patch(Rectangle((left, y), width, 0.6, facecolor=color, edgecolor="white", lw=2))
    ink = {INPUT: "white", OUTPUT: "black", EMPTY: "gray"}[color]
    axes.text(left + width / 2, y + 0.3, str(index), ha="center", va="center", color=ink)


def draw_map(axes: plt.Axes, title: str, kernel_map: vf.KernelMap) -> None:
    """Inputs above and outputs below, each at its place in the world, with a line a pair."""
    for cell in CELLS:
        draw_cell(axes, cell, 1, 1.5, cell, INPUT if cell in ACTIVE else EMPTY)
    starts, ends = (grid.centers()[:, 0].numpy() for grid in (kernel_map.source, kernel_map.target))
    width = float(kernel_map.target.voxel_size[0])
    for centre, index in zip(ends, kernel_map.target.indices[:, 1].numpy(), strict=True):
        draw_cell(axes, centre - width / 2, width, 0, index, OUTPUT)
    for _, source, target in np.column_stack(kernel_map.pairs()):
        axes.plot([starts[source], ends[target]], [1.5, 0.6], color="0.25", lw=1)
    axes.set(xlim=(CELLS.start, CELLS.stop), ylim=(-0.2, 2.1))
    axes.set_title(title, loc="left", fontsize=10)
    axes.axis("off")


def main() -> None:
    grid = vf.Grid.from_indices([[x, 0, 0] for x in ACTIVE])

    def pooling(factor: int, stride: int) -> vf.KernelMap:
        coarse = grid.coarsened(on_x(stride))
        return grid.kernel_map(on_x(factor), on_x(stride), padding=0, target=coarse)

    maps = {
        "Pooling, factor 2: windows tile": pooling(2, 2),
        "Submanifold convolution, kernel 3: the input's sites": grid.kernel_map(on_x(3)),
        "Pooling, factor 3, stride 2: windows overlap": pooling(3, 2),
        "Kernel 3, stride 2, padding 1: every site that is reached": grid.kernel_map(
            on_x(3), on_x(2)
        ),
        "Pooling, factor 2, stride 3: windows leave gaps": pooling(2, 3),
        "Kernel 3, dilation 3, submanifold": grid.kernel_map(on_x(3), dilation=on_x(3)),
    }
    figure, panels = plt.subplots(3, 2, figsize=(10, 5), layout="constrained")
    for axes, (title, kernel_map) in zip(panels.flat, maps.items(), strict=True):
        draw_map(axes, title, kernel_map)
    figure.savefig(Path(__file__).parent / "images/windows.png", dpi=100)


if __name__ == "__main__":
    main()
