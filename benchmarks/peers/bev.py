"""Bird's-eye-view pooling in plain PyTorch, with channels last and one height bin."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

Work = Callable[[], Any]


def _tensors(device: str, *arrays: np.ndarray) -> list[torch.Tensor]:
    return [torch.from_numpy(array).to(device) for array in arrays]


def _work(splat: Callable[..., Any], inputs: list[torch.Tensor], upstream: Any, shape: Any) -> Work:
    if upstream is None:
        return lambda: splat(*inputs).view(shape)
    inputs = [x.requires_grad_() for x in inputs]
    upstream = torch.from_numpy(upstream).to(inputs[0].device)
    return lambda: torch.autograd.grad(splat(*inputs).view(shape), inputs, upstream)


def _rows(x: torch.Tensor, y: torch.Tensor, z: torch.Tensor, side: int) -> torch.Tensor:
    """Each point's row of the flat map. Points outside get one more row, after the last."""
    inside = (x >= 0) & (x < side) & (y >= 0) & (y < side) & (z >= 0) & (z < 1)
    sample = torch.arange(len(x), device=x.device).view(-1, 1, 1, 1, 1)
    rows = (sample * side + y.long()) * side + x.long()
    return torch.where(inside, rows, len(x) * side * side).flatten()


def index_add_(
    volume: np.ndarray, geom: np.ndarray, side: int, upstream: Any = None, device: str = "cpu"
) -> Work:
    values, positions = _tensors(device, volume, geom)
    channels = volume.shape[-1]

    def splat(values: torch.Tensor) -> torch.Tensor:
        bev = values.new_zeros(len(geom) * side * side + 1, channels)
        return bev.index_add_(0, _rows(*positions.unbind(-1), side), values.view(-1, channels))[:-1]

    return _work(splat, [values], upstream, (-1, side, side, channels))


def index_add_masked(
    volume: np.ndarray, geom: np.ndarray, side: int, upstream: Any = None, device: str = "cpu"
) -> Work:
    values, positions = _tensors(device, volume, geom)
    channels, cells = volume.shape[-1], len(geom) * side * side

    def splat(values: torch.Tensor) -> torch.Tensor:
        rows = _rows(*positions.unbind(-1), side)
        kept = (rows < cells).nonzero()[:, 0]
        inside = values.view(-1, channels).index_select(0, kept)
        return values.new_zeros(cells, channels).index_add_(0, rows[kept], inside)

    return _work(splat, [values], upstream, (-1, side, side, channels))


def embedding_bag(
    depth: np.ndarray,
    images: np.ndarray,
    geom: np.ndarray,
    side: int,
    upstream: Any = None,
    device: str = "cpu",
) -> Work:
    """Its plan is built beforehand."""
    *factors, positions = _tensors(device, depth, images, geom)
    channels, cells = images.shape[-1], len(geom) * side * side
    rows, points = _rows(*positions.unbind(-1), side).sort(stable=True)
    points = points[rows < cells]
    offsets = torch.searchsorted(rows, torch.arange(cells, device=device))
    pixels = torch.arange(images.size // channels, device=device).view(*depth.shape[:2], 1, -1)
    pixels = pixels.expand(-1, -1, depth.shape[2], -1).flatten()[points]

    def splat(depth: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
        weights = depth.flatten().index_select(0, points)
        return torch.nn.functional.embedding_bag(
            pixels, images.view(-1, channels), offsets, mode="sum", per_sample_weights=weights
        )

    return _work(splat, factors, upstream, (-1, side, side, channels))


def bilinear_scatter(
    depth: np.ndarray,
    images: np.ndarray,
    geom: np.ndarray,
    side: int,
    upstream: Any = None,
    device: str = "cpu",
) -> Work:
    *factors, positions = _tensors(device, depth, images, geom)
    channels = images.shape[-1]

    def splat(depth: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
        volume = (depth[..., None] * images[:, :, None]).view(-1, channels)
        x, y, z = positions.unbind(-1)
        x, y = x - 0.5, y - 0.5
        bev = volume.new_zeros(len(geom) * side * side + 1, channels)
        for column in (x.floor(), x.floor() + 1):
            for row in (y.floor(), y.floor() + 1):
                share = (1 - (x - column).abs()) * (1 - (y - row).abs())
                bev.index_add_(0, _rows(column, row, z, side), volume * share.view(-1, 1))
        return bev[:-1]

    return _work(splat, factors, upstream, (-1, side, side, channels))
