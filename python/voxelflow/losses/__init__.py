"""Keras losses."""

from voxelflow.losses.chamfer import ChamferDistance
from voxelflow.losses.earth_movers import EarthMoversDistance

__all__ = ["ChamferDistance", "EarthMoversDistance"]
