"""Real scans from the folder that VOXELFLOW_DATA names; generated ones without it."""

import os
from pathlib import Path

import numpy as np

import voxelflow as vf

SCANS = ("lidar/semantickitti_seq00_000000.bin", "lidar/kitti_odometry_seq00_000001.bin")


def data_file(name: str) -> Path | None:
    folder = os.environ.get("VOXELFLOW_DATA")
    return Path(folder, name) if folder else None


def scan(frame: int = 0) -> np.ndarray:
    """The first 120,000 points of one of two consecutive LiDAR frames, as float32 `[N,3]`."""
    if path := data_file(SCANS[frame]):
        points = np.fromfile(path, np.float32).reshape(-1, 4)[:, :3]
    else:
        points = vf.synthetic.street_scan(0, columns=2048 - frame).points - np.float32(
            [frame, 0, 0]
        )
    return np.ascontiguousarray(points[:120_000])


def surfaces(batch: int, count: int, seed: int = 0) -> np.ndarray:
    """`[batch,count,3]` points on spheres, with 1% noise."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(batch, count, 3))
    points /= np.linalg.norm(points, axis=-1, keepdims=True)
    return (points + rng.normal(0, 0.01, points.shape)).astype(np.float32)


def indoor_frame() -> np.ndarray:
    """A depth camera's view of a table, as float32 `[N,3]`: every voxel has many neighbours."""
    if path := data_file("formats/pcd_compressed_organized_nan_table.pcd"):
        points = vf.io.read_points(path).positions
        return points[np.isfinite(points).all(axis=1)].astype(np.float32)
    return vf.synthetic.surface(400_000) / 2


def voxels(points: np.ndarray, voxel_size: float) -> np.ndarray:
    """Sorted int32 `[M,4]` indices, moved to start at 0, since spconv takes no negative ones."""
    indices = vf.Grid.from_points(points, voxel_size).indices.numpy()
    return indices - indices.min(axis=0)
