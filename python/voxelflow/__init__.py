"""3D deep learning for TensorFlow and Keras 3."""

from voxelflow import data, io, layers, losses, metrics, models, plot, synthetic
from voxelflow._library import library_path
from voxelflow.ops.bev import voxel_align, voxel_align_fast, voxel_pool, voxel_pool_fast
from voxelflow.ops.bev_plan import BevPlan, bev_plan
from voxelflow.ops.convert_kernel import convert_kernel
from voxelflow.ops.convolution import sparse_conv3d, sparse_conv3d_transpose, submanifold_conv3d
from voxelflow.ops.downsample import spdownsample
from voxelflow.ops.earth_movers import earth_movers_distance, earth_movers_matching
from voxelflow.ops.farthest_points import farthest_point_sample
from voxelflow.ops.frustum import frustum_geometry
from voxelflow.ops.gather_points import gather_points, knn_interpolate
from voxelflow.ops.grid import Grid
from voxelflow.ops.hard_voxelize import hard_voxelize
from voxelflow.ops.kernel_map import KernelMap
from voxelflow.ops.neighbors import ball_query, knn
from voxelflow.ops.nn_distance import chamfer_distance, nn_distance
from voxelflow.ops.point_tensor import PointTensor
from voxelflow.ops.point_voxel import point_to_voxel, voxel_to_point
from voxelflow.ops.pooling import avg_pool, global_avg_pool, global_max_pool, max_pool, refine
from voxelflow.ops.pooling_on_grids import (
    avg_pool_batch,
    avg_pool_single,
    max_pool_batch,
    max_pool_single,
    refine_batch,
    refine_single,
)
from voxelflow.ops.quantize import sparse_quantize
from voxelflow.ops.sparse_tensor import SparseTensor, concat

__version__ = "0.1.0"

__all__ = [
    "BevPlan",
    "Grid",
    "KernelMap",
    "PointTensor",
    "SparseTensor",
    "avg_pool",
    "avg_pool_batch",
    "avg_pool_single",
    "ball_query",
    "bev_plan",
    "chamfer_distance",
    "concat",
    "convert_kernel",
    "data",
    "earth_movers_distance",
    "earth_movers_matching",
    "farthest_point_sample",
    "frustum_geometry",
    "gather_points",
    "global_avg_pool",
    "global_max_pool",
    "hard_voxelize",
    "io",
    "knn",
    "knn_interpolate",
    "layers",
    "library_path",
    "losses",
    "max_pool",
    "max_pool_batch",
    "max_pool_single",
    "metrics",
    "models",
    "nn_distance",
    "plot",
    "point_to_voxel",
    "refine",
    "refine_batch",
    "refine_single",
    "sparse_conv3d",
    "sparse_conv3d_transpose",
    "sparse_quantize",
    "spdownsample",
    "submanifold_conv3d",
    "synthetic",
    "voxel_align",
    "voxel_align_fast",
    "voxel_pool",
    "voxel_pool_fast",
    "voxel_to_point",
]
