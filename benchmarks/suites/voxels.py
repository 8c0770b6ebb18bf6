from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

import voxelflow as vf
from benchmarks import scenes
from benchmarks.harness import Row, Work

VOXEL_SIZE = 0.05


def shifted_scan(frame: int = 0) -> np.ndarray:
    """The peers take no negative coordinates."""
    points = scenes.scan(frame)
    return points - np.floor(points.min(axis=0)) + 1


def voxels_of(points: Any, voxel_size: float = VOXEL_SIZE) -> np.ndarray:
    return vf.sparse_quantize(points, voxel_size).indices.numpy()


def voxels_agree(ours: Any, theirs: np.ndarray) -> None:
    """Open3D multiplies by the reciprocal, which moves a few points on the faces of voxels."""
    mine, other = ({*map(tuple, rows.tolist())} for rows in (ours.indices[:, 1:].numpy(), theirs))
    assert len(mine ^ other) < 2e-3 * len(mine)


def maps_agree(ours: vf.KernelMap, theirs: list[np.ndarray]) -> None:
    sites, counts = theirs
    np.testing.assert_array_equal(*(np.unique(x, axis=0) for x in (ours.target.indices, sites)))
    # spconv counts only the first half of a submanifold window's offsets.
    compared = len(counts) // 2 if ours.source is ours.target else len(counts)
    np.testing.assert_array_equal(np.diff(ours.offset_splits)[:compared], counts[:compared])


def fresh_map(indices: np.ndarray, kernel_size: int = 3, stride: int = 1) -> Work:
    """From plain indices, checks and sorting included. A new tensor has nothing cached."""
    rows = tf.constant(indices)
    return lambda: vf.Grid.from_indices(tf.identity(rows)).kernel_map(kernel_size, stride)


def plain_quantize(points: tf.Tensor) -> Any:
    cells = tf.cast(tf.floor(points / VOXEL_SIZE), tf.int64)
    return tf.unique_with_counts((cells[:, 0] * 2**20 + cells[:, 1]) * 2**20 + cells[:, 2])


def quantize_rows(scan: np.ndarray) -> Iterator[Row]:
    def row(name: str, points: np.ndarray, size: float, target: float | None = None) -> Row:
        ours = partial(vf.sparse_quantize, tf.constant(points), size)
        inputs = {"points": points, "voxel_size": size}
        return Row(name, ours, target, ["voxels.open3d"], inputs, agree=voxels_agree)

    usual = row("Quantize a scan", scan, VOXEL_SIZE, 2)
    usual.ceilings = {"plain TensorFlow": partial(plain_quantize, tf.constant(scan))}
    yield usual
    yield row("Quantize a scan at 0.4 m", scan, 0.4)
    yield row(
        "Quantize a shuffled scan at 0.01 m", np.random.default_rng(0).permutation(scan), 0.01
    )
    yield row("Quantize 1,000 points", scan[:1000], VOXEL_SIZE)


def map_rows(scan: np.ndarray) -> Iterator[Row]:
    def row(name: str, rows: np.ndarray, size: int, stride: int, target: Any = None) -> Row:
        inputs = {"indices": rows, "kernel_size": size, "stride": stride}
        ours = fresh_map(rows, size, stride)
        return Row(name, ours, target, ["voxels.spconv"], inputs, agree=maps_agree)

    indices, second = voxels_of(scan), voxels_of(shifted_scan(1))
    yield row("3x3x3 neighbour map", indices, 3, 1, 15)
    yield row(
        "3x3x3 neighbour map, shuffled rows", np.random.default_rng(0).permutation(indices), 3, 1
    )
    yield row("3x3x3 neighbour map at 0.4 m", voxels_of(scan, 0.4), 3, 1)
    yield row("5x5x5 neighbour map", indices, 5, 1)
    yield row("Sites and map, kernel 2, stride 2", indices, 2, 2)
    yield row("Sites and map, kernel 3, stride 2", indices, 3, 2)
    both = np.concatenate([indices, second + np.int32([1, 0, 0, 0])])
    yield row("Sites and map, kernel 3, stride 2, two scans", both, 3, 2)

    extent = (indices[:, 1:].max(axis=0) + 4).tolist()
    yield Row(
        "spdownsample, kernel 3, stride 2",
        partial(vf.spdownsample, tf.constant(indices), 2, 3, 1, extent),
        peers=["voxels.spconv"],
        inputs={"indices": indices, "kernel_size": 3, "stride": 2},
        agree=lambda ours, theirs: np.testing.assert_array_equal(
            ours, np.unique(theirs[0], axis=0)
        ),
    )

    near, far = (fresh_map(np.int32([[0, 0, 0, 0], [0, gap, gap, gap]])) for gap in (1, 10**6))
    yield Row("Map of two voxels a million cells apart", far, ceilings={"two neighbours": near})
    yield Row("A map that is built already", partial(vf.Grid.from_indices(indices).kernel_map, 3))


def rows() -> Iterator[Row]:
    scan = shifted_scan()
    yield from quantize_rows(scan)
    yield from map_rows(scan)
