import numpy as np

from tests.gpu_check.cases.voxels import FREE, SORTED, WINDOWS, frame
from tests.gpu_check.compare import ABSENT

VOXEL_SIZE = 0.05


def ground(rng, count):
    """Points that thin out with distance over a rolling surface, as a LiDAR's do."""
    radius, angle = 3 + rng.exponential(10, count), rng.uniform(0, 2 * np.pi, count)
    x, y = radius * np.cos(angle), radius * np.sin(angle)
    return np.column_stack([x, y, np.sin(x) * np.cos(y)]).astype(np.float32)


def packed(cells):
    """One key a voxel, on which torch.unique is far quicker than on rows."""
    cells = cells.long() + 2**19
    return cells[..., 0] << 40 | cells[..., 1] << 20 | cells[..., 2]


def run(timer):
    rng = np.random.default_rng(0)
    for count in (120_000, 2_000_000):
        points = ground(rng, timer.size(count, 300))
        inputs = points, ABSENT, ABSENT, frame(VOXEL_SIZE, 0), FREE, FREE
        (indices, *_), milliseconds = timer.ours("VoxelflowQuantize", *inputs, crop=False)

        def quantize(torch, points=points):
            (p,) = timer.tensors(points)
            return {
                "torch.unique": lambda: torch.unique(
                    packed((p / VOXEL_SIZE).floor()), return_inverse=True, return_counts=True
                )
            }

        timer.row(f"Quantize {count} points", milliseconds, 2, quantize)

        def downsample(torch, indices=indices):
            (rows,) = timer.tensors(indices)

            def coarse():
                keys = torch.unique(packed(rows[:, 1:] >> 1))
                return (
                    torch.stack([keys >> 40, keys >> 20 & 2**20 - 1, keys & 2**20 - 1], 1) - 2**19
                )

            return {"torch.unique": coarse}

        options = {"stride": [2] * 3, "kernel_size": [2] * 3, "padding": [0] * 3}
        _, milliseconds = timer.ours(
            "VoxelflowSpDownsample", indices, spatial_range=[], downsample_mode="spconv", **options
        )
        timer.row(f"Downsample the voxels of {count} points", milliseconds, 2, downsample)

        def search(torch, indices=indices):
            rows, offsets = timer.tensors(indices, np.indices((3, 3, 3)).reshape(3, -1, 1).T - 1)

            def pairs():
                keys, wanted = packed(rows[:, 1:]), packed(rows[:, None, 1:] + offsets)
                found = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
                return (keys[found] == wanted).T.nonzero()

            return {"torch.searchsorted": pairs}

        grids = indices, SORTED, indices, SORTED
        _, milliseconds = timer.ours("VoxelflowKernelMap", *grids, **WINDOWS[0])
        timer.row(f"3x3x3 map of the voxels of {count} points", milliseconds, 2, search)
