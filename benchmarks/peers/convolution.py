"""Sparse convolution in spconv, and in plain PyTorch given each offset's rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import spconv.pytorch as spconv_torch
import torch

from benchmarks.peer_process import THREADS

# Its backward pass asks for a CUDA stream, on the CPU too.
spconv_torch.ops.get_current_stream = lambda: 0


def _work(forward: Callable[[], Any], inputs: list[torch.Tensor], train: bool) -> Callable[[], Any]:
    """The output, or the gradients of half its squared norm."""
    # The first result is the one that is compared, and spconv's scatter races on two threads.
    threads = iter([1])

    def run() -> Any:
        torch.set_num_threads(next(threads, THREADS))
        with torch.set_grad_enabled(train):
            output = forward()
        return torch.autograd.grad(output, inputs, output.detach()) if train else output

    return run


def spconv(
    values: np.ndarray, kernel: np.ndarray, indices: np.ndarray, stride: int, train: bool, **_: Any
) -> Callable[[], Any]:
    """Submanifold with its map given, or strided with its map included."""
    x, rows = torch.from_numpy(values).requires_grad_(train), torch.from_numpy(indices)
    extent, channels = (indices[:, 1:].max(axis=0) + 2).tolist(), kernel.shape[3:]
    if stride == 1:
        layer = spconv_torch.SubMConv3d(*channels, 3, bias=False, indice_key="map")
    else:
        layer = spconv_torch.SparseConv3d(*channels, 3, stride, padding=1, bias=False)
    layer.weight.data.copy_(torch.from_numpy(kernel.transpose(4, 0, 1, 2, 3)))
    maps = layer(spconv_torch.SparseConvTensor(x, rows, extent, 1)).indice_dict

    def forward() -> torch.Tensor:
        given = maps if stride == 1 else None
        return layer(spconv_torch.SparseConvTensor(x, rows, extent, 1, indice_dict=given)).features

    run = _work(forward, [x, layer.weight], train)

    def in_our_layout() -> Any:
        grad_values, grad_weight = run()
        return grad_values, grad_weight.permute(1, 2, 3, 4, 0)

    return in_our_layout if train else run


class _GatherMultiplyAdd(torch.autograd.Function):
    """Autograd's own backward pass would fill a whole gradient for each offset."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, kernel: torch.Tensor, pairs: Any) -> torch.Tensor:
        context.save_for_backward(x, kernel)
        context.pairs = pairs
        return _submanifold(x, kernel.flatten(0, 2), pairs)

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> Any:
        x, kernel = context.saved_tensors
        weights, centre = kernel.flatten(0, 2), len(context.pairs) // 2
        grad_x, grad_kernel = grad @ weights[centre].T, torch.empty_like(weights)
        grad_kernel[centre] = x.T @ grad
        for k, (inputs, outputs) in enumerate(context.pairs):
            if k != centre:
                rows = grad.index_select(0, outputs)
                grad_x.index_add_(0, inputs, rows @ weights[k].T)
                grad_kernel[k] = x.index_select(0, inputs).T @ rows
        return grad_x, grad_kernel.view_as(kernel), None


def _submanifold(x: torch.Tensor, weights: torch.Tensor, pairs: Any) -> torch.Tensor:
    centre = len(pairs) // 2
    output = x @ weights[centre]
    for k, (inputs, outputs) in enumerate(pairs):
        if k != centre:
            output.index_add_(0, outputs, x.index_select(0, inputs) @ weights[k])
    return output


def pytorch(
    values: np.ndarray, kernel: np.ndarray, pairs: list[np.ndarray], train: bool, **_: Any
) -> Callable[[], Any]:
    inputs = [torch.from_numpy(array).requires_grad_(train) for array in (values, kernel)]
    rows = [tuple(torch.from_numpy(both).long()) for both in pairs]
    return _work(lambda: _GatherMultiplyAdd.apply(*inputs, rows), inputs, train)


def spconv_layers(
    values: np.ndarray, indices: np.ndarray, extent: list[int], layers: list[tuple[Any, ...]]
) -> Callable[[], Any]:
    """Runs layers, each a class name, its weights and its options. Gives the values and indices."""
    modules = []
    for name, weights, options in layers:
        outputs, *size, inputs = weights.shape
        modules.append(getattr(spconv_torch, name)(inputs, outputs, size, bias=False, **options))
        modules[-1].weight.data.copy_(torch.from_numpy(weights))
    network = spconv_torch.SparseSequential(*modules)

    def forward() -> Any:
        x = spconv_torch.SparseConvTensor(*map(torch.from_numpy, (values, indices)), extent, 1)
        y = network(x)
        return y.features, y.indices

    return _work(forward, [], train=False)
