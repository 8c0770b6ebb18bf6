"""Pooling with spconv, and with plain PyTorch given each fine voxel's parent."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import spconv.pytorch as spconv_torch
import torch

# Its backward pass asks for a CUDA stream even on the CPU.
spconv_torch.ops.get_current_stream = lambda: 0


def _work(
    function: Callable[[torch.Tensor], torch.Tensor], values: np.ndarray, upstream: Any
) -> Callable[[], Any]:
    x = torch.from_numpy(values)
    if upstream is None:
        return partial(function, x)
    x, grad = x.requires_grad_(), torch.from_numpy(upstream)
    return lambda: torch.autograd.grad(function(x), x, grad)


def spconv(
    values: np.ndarray, indices: np.ndarray, factor: int, upstream: Any = None
) -> Callable[[], Any]:
    rows, extent = torch.from_numpy(indices), (indices[:, 1:].max(0) + factor).tolist()
    layer = spconv_torch.SparseMaxPool3d(factor, factor)

    def pool(x: torch.Tensor) -> torch.Tensor:
        return layer(spconv_torch.SparseConvTensor(x, rows, extent, 1)).features

    return _work(pool, values, upstream)


def pytorch(
    kind: str, values: np.ndarray, parents: np.ndarray, upstream: Any = None
) -> Callable[[], Any]:
    index, shape = torch.from_numpy(parents), (parents.max() + 1, values.shape[1])
    wide = index[:, None].expand(-1, shape[1])
    function = {
        "max": lambda x: x.new_zeros(shape).scatter_reduce_(0, wide, x, "amax", include_self=False),
        "average": lambda x: x.new_zeros(shape).index_add_(0, index, x, alpha=1 / 8),
        "refine": lambda x: x.index_select(0, index),
    }[kind]
    return _work(function, values, upstream)
