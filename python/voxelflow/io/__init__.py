"""Point cloud files. Needs the `io` extra."""

from voxelflow.io.reader import PointCloud, read_points

__all__ = ["PointCloud", "read_points"]
