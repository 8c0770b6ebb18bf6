"""Keras losses."""

from voxelflow.losses.chamfer import ChamferDistance

__all__ = [
    "ChamferDistance",
]
