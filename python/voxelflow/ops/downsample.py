"""The coordinates that a strided window leaves."""

from collections.abc import Sequence

import tensorflow as tf

from voxelflow._clouds import TensorLike
from voxelflow._indices import as_indices
from voxelflow._library import raw_ops
from voxelflow._window import DownsampleMode, TripleLike, as_ints, as_triple, check_downsample_mode

__all__ = ["spdownsample"]


@tf.autograph.experimental.do_not_convert
def spdownsample(
    coords: TensorLike,
    stride: TripleLike = 2,
    kernel_size: TripleLike = 2,
    padding: TripleLike = 0,
    spatial_range: Sequence[int] | None = None,
    downsample_mode: DownsampleMode = "spconv",
) -> tf.Tensor:
    """The output coordinates of a strided convolution, as TorchSparse finds them.

    The simple rule gives `floor(c / stride)` and ignores the padding. It applies in `"minkowski"`
    mode, and where the stride of every axis is 1 or the kernel size. Otherwise the general rule
    gives each `o` for which some `c = o*stride - padding + t`, with `0 <= t < kernel_size`.

    Without `spatial_range`, the general rule keeps what a dense convolution over the batch's
    bounding box would: `min(0, floor(min c / s)) <= o <= floor((max c + 2p - (k-1)) / s)`.

    Args:
        coords: `[N,4]` as batch, x, y, z, or `[N,3]`. Rows may repeat.
        stride: An int or three.
        kernel_size: An int or three.
        padding: An int or three.
        spatial_range: The input extent `(X, Y, Z)`, or the batch size and the output extent
            `(B, X, Y, Z)`. Outputs outside the output extent are left out.
        downsample_mode: `"spconv"` or `"minkowski"`.

    Returns:
        int32 `[M,4]` in coarse units, unique and sorted.

    >>> coords = [[0, 0, 0, 0], [0, 3, 0, 0], [0, 4, 0, 0]]
    >>> vf.spdownsample(coords, stride=2, kernel_size=3, padding=1)[:, 1].numpy()
    array([0, 1, 2], dtype=int32)
    """
    check_downsample_mode(downsample_mode)
    sizes: Sequence[int] = ()
    if spatial_range is not None:
        sizes = as_ints("spatial_range", spatial_range, "three or four ints", (3, 4))
        as_triple("spatial_range", tuple(sizes[-3:]), minimum=0)
        if sizes[0] < 0:
            raise ValueError(f"spatial_range must not be negative, got {sizes}")
    return raw_ops.voxelflow_sp_downsample(
        as_indices("coords", coords),
        stride=as_triple("stride", stride),
        kernel_size=as_triple("kernel_size", kernel_size),
        padding=as_triple("padding", padding, minimum=0),
        spatial_range=sizes,
        downsample_mode=downsample_mode,
    )
