"""Keras layers."""

from voxelflow.layers.nn_distance import NnDistance

__all__ = [
    "NnDistance",
]
