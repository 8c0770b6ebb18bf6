"""Kernels from other sparse convolution libraries."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from voxelflow._window import ONES, Triple, TripleLike, as_triple

__all__ = ["convert_kernel"]


def convert_kernel(
    weights: Any,
    source: Literal["spconv", "minkowski", "torchsparse"],
    kernel_size: TripleLike | None = None,
    transpose: bool = False,
    axes: str = "xyz",
    *,
    stride: TripleLike = 1,
) -> NDArray[Any]:
    """Gives another library's convolution weights in our layout, as a new NumPy array.

    Args:
        weights: An array or a PyTorch tensor. spconv stores `[out,k0,k1,k2,in]`. MinkowskiEngine
            and TorchSparse store `[K,in,out]`, or `[in,out]` where `K` is 1. The first axis runs
            fastest, except in TorchSparse with an even `K`.
        source: `"spconv"`, `"minkowski"` or `"torchsparse"`.
        kernel_size: `k0, k1, k2`, as the source's layer has it. By default a cube.
        transpose: Whether the layer is a transposed or inverse convolution.
        axes: What the source's three axes are here; SECOND's are `"zyx"`.
        stride: The layer's. It matters only for spconv's 1x1x1 kernels: at stride 1, spconv reads
            their memory as `[in,out]`, whatever their shape says.

    Returns:
        `[kx,ky,kz,in,out]`, or with `transpose`, `[kx,ky,kz,out,in]`.

    >>> vf.convert_kernel(np.zeros([32, 3, 1, 1, 16]), "spconv", axes="zyx").shape
    (1, 1, 3, 16, 32)
    """
    if source not in ("spconv", "minkowski", "torchsparse"):
        raise ValueError(f"source must be 'spconv', 'minkowski' or 'torchsparse', got {source!r}")
    if not isinstance(axes, str) or sorted(axes) != ["x", "y", "z"]:
        raise ValueError(f"axes must be an order of 'xyz', got {axes!r}")
    array = np.asarray(weights.detach().cpu() if hasattr(weights, "detach") else weights)
    size = None if kernel_size is None else as_triple("kernel_size", kernel_size)
    if source == "spconv":
        kernel = _from_spconv(array, size, as_triple("stride", stride))
    else:
        kernel = _from_offset_list(array, size, source)
    order = [axes.index(axis) for axis in "xyz"] + ([4, 3] if transpose else [3, 4])
    return kernel.transpose(order).copy()


def _from_spconv(weights: NDArray[Any], size: Triple | None, stride: Triple) -> NDArray[Any]:
    if weights.ndim != 5 or size not in (None, weights.shape[1:4]):
        expected = ",".join(map(str, size or ("k0", "k1", "k2")))
        raise ValueError(f"weights must have shape [out,{expected},in], got {weights.shape}")
    kernel = weights.transpose(1, 2, 3, 4, 0)
    return weights.reshape(kernel.shape) if kernel.shape[:3] == stride == ONES else kernel


def _from_offset_list(weights: NDArray[Any], size: Triple | None, source: str) -> NDArray[Any]:
    if weights.ndim not in (2, 3):
        raise ValueError(f"weights must have shape [K,in,out] or [in,out], got {weights.shape}")
    offsets, channels = math.prod(weights.shape[:-2]), weights.shape[-2:]
    sides = size or (round(offsets ** (1 / 3)),) * 3
    if math.prod(sides) != offsets:
        raise ValueError(f"kernel_size must have the weights' {offsets} offsets, got {size}")
    if source == "torchsparse" and offsets % 2 == 0:
        return weights.reshape(*sides, *channels)
    return weights.reshape(*sides[::-1], *channels).transpose(2, 1, 0, 3, 4)
