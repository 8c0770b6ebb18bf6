"""Ready-made networks."""

from voxelflow.models.minkunet import MinkUNet
from voxelflow.models.replicas import distributable
from voxelflow.models.second import SecondBackbone

__all__ = ["MinkUNet", "SecondBackbone", "distributable"]
