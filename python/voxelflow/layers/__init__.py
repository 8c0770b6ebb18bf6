"""Keras layers."""

from voxelflow.layers.nn_distance import NnDistance
from voxelflow.layers.normalization import SparseBatchNormalization, SparseGroupNormalization
from voxelflow.layers.pointnet import FeaturePropagation, SetAbstraction
from voxelflow.layers.sparse_base import SparseInput
from voxelflow.layers.sparse_dense import ToBev, ToDense
from voxelflow.layers.sparse_values import SparseAdd, SparseConcatenate, SparseMap

__all__ = [
    "FeaturePropagation",
    "NnDistance",
    "SetAbstraction",
    "SparseAdd",
    "SparseBatchNormalization",
    "SparseConcatenate",
    "SparseGroupNormalization",
    "SparseInput",
    "SparseMap",
    "ToBev",
    "ToDense",
]
