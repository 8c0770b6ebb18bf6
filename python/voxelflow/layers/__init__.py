"""Keras layers."""

from voxelflow.layers.nn_distance import NnDistance
from voxelflow.layers.pointnet import FeaturePropagation, SetAbstraction
from voxelflow.layers.sparse_base import SparseInput
from voxelflow.layers.sparse_dense import ToBev, ToDense

__all__ = [
    "FeaturePropagation",
    "NnDistance",
    "SetAbstraction",
    "SparseInput",
    "ToBev",
    "ToDense",
]
