"""Keras layers."""

from voxelflow.layers.nn_distance import NnDistance
from voxelflow.layers.pointnet import FeaturePropagation, SetAbstraction

__all__ = [
    "FeaturePropagation",
    "NnDistance",
    "SetAbstraction",
]
