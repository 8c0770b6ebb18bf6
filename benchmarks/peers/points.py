"""Neighbour searches, farthest-point sampling and assignment. Clouds are `[B,N,3]`.

One sample gets both threads inside the library; a batch is spread over two Python threads.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import fpsample as fpsample_library
import numpy as np
import threadpoolctl
from pykdtree.kdtree import KDTree
from pynanoflann import KDTree as NanoflannTree
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from benchmarks.peer_process import THREADS

Work = Callable[[], Any]

_POOL = ThreadPoolExecutor(
    THREADS, initializer=threadpoolctl.threadpool_limits, initargs=(1, "openmp")
)


def _each_sample(function: Callable[..., Any], *clouds: np.ndarray) -> Work:
    spread = map if len(clouds[0]) == 1 else _POOL.map
    return lambda: list(spread(function, *clouds))


def pynanoflann(points: np.ndarray, queries: np.ndarray, k: int) -> Work:
    """Unsquared distances."""

    def search(sample: np.ndarray, asking: np.ndarray) -> np.ndarray:
        tree = NanoflannTree(n_neighbors=k, leaf_size=16)
        tree.fit(sample)
        return tree.kneighbors(asking, n_jobs=THREADS if len(points) == 1 else 1)[0]

    return _each_sample(search, points, queries)


def pykdtree(points: np.ndarray, queries: np.ndarray, k: int, radius: float | None = None) -> Work:
    """Unsquared distances, which are infinite past the radius."""

    def search(sample: np.ndarray, asking: np.ndarray) -> np.ndarray:
        return KDTree(sample).query(asking, k, distance_upper_bound=radius)[0].reshape(-1, k)

    return _each_sample(search, points, queries)


def open3d(points: np.ndarray, queries: np.ndarray, k: int, radius: float) -> Work:
    """The row splits of all points in each ball: it has no cap, and picking k is not timed."""
    import torch
    from open3d.ml.torch.layers import FixedRadiusSearch

    search = FixedRadiusSearch()
    flat = [torch.from_numpy(cloud.reshape(-1, 3)) for cloud in (points, queries)]
    splits = [torch.arange(len(cloud) + 1) * cloud.shape[1] for cloud in (points, queries)]
    return lambda: search(*flat, radius, *splits).neighbors_row_splits


def _fpsample(height: int) -> Callable[..., Work]:
    def prepare(points: np.ndarray, k: int) -> Work:
        sample = fpsample_library.bucket_fps_kdline_sampling
        return _each_sample(lambda cloud: sample(cloud, k, height, start_idx=0), points)

    return prepare


fpsample_h3, fpsample_h5, fpsample_h7 = map(_fpsample, (3, 5, 7))


def scipy(a: np.ndarray, b: np.ndarray) -> Work:
    def solve(first: np.ndarray, second: np.ndarray) -> float:
        costs = cdist(first, second)
        return costs[linear_sum_assignment(costs)].mean()

    return _each_sample(solve, a, b)
