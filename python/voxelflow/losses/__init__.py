"""Keras losses between clouds."""

from voxelflow.losses.chamfer import ChamferDistance

__all__ = [
    "ChamferDistance",
]
