"""3D deep learning for TensorFlow and Keras 3."""

from voxelflow import data, io, layers, losses, metrics, plot, synthetic
from voxelflow._library import library_path
from voxelflow.ops.downsample import spdownsample
from voxelflow.ops.earth_movers import earth_movers_distance, earth_movers_matching
from voxelflow.ops.farthest_points import farthest_point_sample
from voxelflow.ops.gather_points import gather_points, knn_interpolate
from voxelflow.ops.grid import Grid
from voxelflow.ops.kernel_map import KernelMap
from voxelflow.ops.neighbors import ball_query, knn
from voxelflow.ops.nn_distance import chamfer_distance, nn_distance
from voxelflow.ops.quantize import sparse_quantize
from voxelflow.ops.sparse_tensor import SparseTensor, concat

__version__ = "0.1.0"

__all__ = [
    "Grid",
    "KernelMap",
    "SparseTensor",
    "ball_query",
    "chamfer_distance",
    "concat",
    "data",
    "earth_movers_distance",
    "earth_movers_matching",
    "farthest_point_sample",
    "gather_points",
    "io",
    "knn",
    "knn_interpolate",
    "layers",
    "library_path",
    "losses",
    "metrics",
    "nn_distance",
    "plot",
    "sparse_quantize",
    "spdownsample",
    "synthetic",
]
