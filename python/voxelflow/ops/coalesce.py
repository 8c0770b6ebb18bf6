"""Merges the rows that fall into one voxel."""

from typing import Literal, TypeAlias

import tensorflow as tf

from voxelflow._clouds import TensorLike
from voxelflow.ops.segments import (
    SegmentPlan,
    segment_max,
    segment_mean,
    segment_plan,
    segment_sum,
)

CoalesceMode: TypeAlias = Literal["sum", "average", "sample", "max"]

_REDUCTIONS = {
    "sum": segment_sum,
    "average": segment_mean,
    "sample": segment_sum,
    "max": segment_max,
}


def check_coalesce_mode(mode: str) -> None:
    if not isinstance(mode, str) or mode not in _REDUCTIONS:
        raise ValueError(f"coalesce_mode must be 'sum', 'average', 'sample' or 'max', got {mode!r}")


def coalesce_plan(voxels: tf.Tensor, num_voxels: TensorLike, mode: str) -> SegmentPlan:
    """The plan for `merge_rows`. Every mode but `"sample"` has the same one."""
    check_coalesce_mode(mode)
    return segment_plan(voxels, num_voxels, first_only=mode == "sample")


def merge_rows(values: tf.Tensor, plan: SegmentPlan, mode: str) -> tf.Tensor:
    return _REDUCTIONS[mode](values, plan)  # type: ignore[operator]


def coalesce(values: tf.Tensor, voxels: tf.Tensor, num_voxels: TensorLike, mode: str) -> tf.Tensor:
    """Merges `[P,...]` values into `[num_voxels,...]`; a voxel without a row gets 0.

    Args:
        values: One row a point.
        voxels: `[P]` int32 or uint32, each row's voxel, or -1 to leave the row out.
        num_voxels: A scalar.
        mode: `"sum"`, `"average"`, `"sample"` (the first row) or `"max"`.
    """
    return merge_rows(values, coalesce_plan(voxels, num_voxels, mode), mode)
