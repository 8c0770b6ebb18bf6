"""3D deep learning for TensorFlow and Keras 3."""

from voxelflow import data, io, layers, losses, metrics, plot, synthetic
from voxelflow._library import library_path
from voxelflow.ops.nn_distance import chamfer_distance, nn_distance

__version__ = "0.1.0"

__all__ = [
    "chamfer_distance",
    "data",
    "io",
    "layers",
    "library_path",
    "losses",
    "metrics",
    "nn_distance",
    "plot",
    "synthetic",
]
