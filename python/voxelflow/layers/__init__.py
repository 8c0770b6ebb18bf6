"""Keras layers."""

from voxelflow.layers.bev import LiftSplat, VoxelAlign, VoxelPool
from voxelflow.layers.convolution import SparseConv3D, SparseConv3DTranspose, SubmanifoldConv3D
from voxelflow.layers.nn_distance import NnDistance
from voxelflow.layers.normalization import SparseBatchNormalization, SparseGroupNormalization
from voxelflow.layers.pointnet import FeaturePropagation, SetAbstraction
from voxelflow.layers.pooling import (
    SparseAveragePooling3D,
    SparseGlobalAveragePooling3D,
    SparseGlobalMaxPooling3D,
    SparseMaxPooling3D,
    SparseUpSampling3D,
)
from voxelflow.layers.sparse_base import KernelMapInput, SparseInput
from voxelflow.layers.sparse_dense import ToBev, ToDense
from voxelflow.layers.sparse_values import SparseAdd, SparseConcatenate, SparseMap
from voxelflow.layers.voxelize import Devoxelize, Voxelize

__all__ = [
    "Devoxelize",
    "FeaturePropagation",
    "KernelMapInput",
    "LiftSplat",
    "NnDistance",
    "SetAbstraction",
    "SparseAdd",
    "SparseAveragePooling3D",
    "SparseBatchNormalization",
    "SparseConcatenate",
    "SparseConv3D",
    "SparseConv3DTranspose",
    "SparseGlobalAveragePooling3D",
    "SparseGlobalMaxPooling3D",
    "SparseGroupNormalization",
    "SparseInput",
    "SparseMap",
    "SparseMaxPooling3D",
    "SparseUpSampling3D",
    "SubmanifoldConv3D",
    "ToBev",
    "ToDense",
    "VoxelAlign",
    "VoxelPool",
    "Voxelize",
]
