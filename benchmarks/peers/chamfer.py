"""Chamfer distance from k-d trees, with the samples and directions spread over threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import threadpoolctl
from pykdtree.kdtree import KDTree
from pynanoflann import KDTree as NanoflannTree
from scipy.spatial import cKDTree

from benchmarks.peer_process import THREADS

# Each search stays on its own thread.
_POOL = ThreadPoolExecutor(
    THREADS, initializer=threadpoolctl.threadpool_limits, initargs=(1, "openmp")
)

Search = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def _chamfer(
    search: Search, a: np.ndarray, b: np.ndarray, train: bool = False
) -> Callable[[], Any]:
    def direction(pair: tuple[np.ndarray, np.ndarray]) -> Any:
        queries, targets = pair
        squares, idx = search(queries, targets)
        if not train:
            return squares.mean()
        pulls = (queries - targets.take(idx, axis=0)) * (2 / len(queries))
        return pulls, np.stack([np.bincount(idx, axis, len(targets)) for axis in pulls.T], axis=1)

    def run() -> Any:
        results = list(_POOL.map(direction, [*zip(a, b, strict=True), *zip(b, a, strict=True)]))
        forth, back = results[: len(a)], results[len(a) :]
        if not train:
            return np.add(forth, back)
        return [
            np.stack([mine[0] - theirs[1] for mine, theirs in zip(own, other, strict=True)])
            for own, other in ((forth, back), (back, forth))
        ]

    return run


def _pykdtree(queries: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return KDTree(targets).query(queries, sqr_dists=True)


def _pynanoflann(queries: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    tree = NanoflannTree(n_neighbors=1, leaf_size=16)
    tree.fit(targets)
    distances, idx = tree.kneighbors(queries)
    return distances[:, 0] ** 2, idx[:, 0].astype(np.int64)


def _scipy(queries: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distances, idx = cKDTree(targets, balanced_tree=False).query(queries)
    return distances**2, idx


pykdtree = partial(_chamfer, _pykdtree)
pynanoflann = partial(_chamfer, _pynanoflann)
scipy = partial(_chamfer, _scipy)
