"""spconv's layers beside ours with converted weights. The point is that their results agree."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

import voxelflow as vf
from benchmarks import scenes
from benchmarks.harness import Row, close

RNG = np.random.default_rng(0)
CHANNELS = (4, 6, 5)
# spconv's axes are taken as z, y, x here. The MinkUNet suite takes them as x, y, z.
COLUMNS = [0, 3, 2, 1]
DOWN = {"stride": (2, 1, 2), "padding": (1, 0, 0), "indice_key": "down"}
# Each layer is spconv's class, a kernel size and options.
NETWORKS = {
    "submanifold": [("SubMConv3d", (3, 1, 5), {"dilation": (1, 1, 2)})],
    "submanifold 1x1x1": [("SubMConv3d", (1, 1, 1), {})],
    "1x1x1": [("SparseConv3d", (1, 1, 1), {})],
    "strided 1x1x1": [("SparseConv3d", (1, 1, 1), {"stride": (2, 2, 2)})],
    "strided": [("SparseConv3d", (3, 2, 2), DOWN)],
    "strided and inverse": [
        ("SparseConv3d", (3, 2, 2), DOWN),
        ("SparseInverseConv3d", (3, 2, 2), {"indice_key": "down"}),
    ],
    "transposed": [("SparseConvTranspose3d", (3, 2, 2), DOWN)],
    "transposed 1x1x1": [("SparseConvTranspose3d", (1, 1, 1), {})],
}


def ours(values: Any, indices: Any, extent: Any, layers: list[Any]) -> vf.SparseTensor:
    """With maps of its own on every call, as in spconv."""
    y = x = vf.SparseTensor(values, indices[:, COLUMNS], spatial_shape=extent[::-1])
    for name, weights, options in layers:
        is_inverse = name == "SparseInverseConv3d"
        stride, padding, dilation = (
            np.broadcast_to((DOWN if is_inverse else options).get(key, default), 3)[::-1]
            for key, default in (("stride", 1), ("padding", 0), ("dilation", 1))
        )
        transpose = is_inverse or name == "SparseConvTranspose3d"
        kernel = vf.convert_kernel(weights, "spconv", None, transpose, "zyx", stride=stride)
        if name == "SubMConv3d":
            y = vf.submanifold_conv3d(y, kernel, dilation)
        elif transpose:
            y = vf.sparse_conv3d_transpose(
                y, kernel, stride, padding, target=x if is_inverse else None
            )
        else:
            y = vf.sparse_conv3d(y, kernel, stride, padding)
    return y


def agree(mine: vf.SparseTensor, theirs: list[np.ndarray]) -> None:
    values, indices = theirs
    rows = mine.grid.lookup(indices[:, COLUMNS]).numpy()
    np.testing.assert_array_equal(np.sort(rows), np.arange(mine.grid.num_voxels))
    close(tf.gather(mine.values, rows), values)


def rows() -> Iterator[Row]:
    indices = scenes.voxels(scenes.scan(), 0.2)
    extent = indices[:, 1:].max(axis=0) + 1
    values = RNG.standard_normal((len(indices), CHANNELS[0]), np.float32)
    for title, network in NETWORKS.items():
        layers = [
            (name, RNG.standard_normal((CHANNELS[i + 1], *size, CHANNELS[i]), np.float32), options)
            for i, (name, size, options) in enumerate(network)
        ]
        inputs = {"values": values, "indices": indices, "extent": extent.tolist(), "layers": layers}
        name, peers = f"Converted from spconv, {title}", ["convolution.spconv_layers"]
        yield Row(name, partial(ours, **inputs), None, peers, inputs, agree=agree, rounds=1)
