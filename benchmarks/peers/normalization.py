"""Batch normalisation and ReLU in PyTorch, as spconv's networks have them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch


def pytorch(values: np.ndarray, upstream: np.ndarray | None = None) -> Callable[[], Any]:
    norm = torch.nn.BatchNorm1d(values.shape[1], 1e-3)
    x = torch.from_numpy(values).requires_grad_()

    def run() -> Any:
        with torch.set_grad_enabled(upstream is not None):
            y = norm(x).relu_()
        return y if upstream is None else torch.autograd.grad(y, x, torch.from_numpy(upstream))

    return run
