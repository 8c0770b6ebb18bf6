"""Measures the time and memory of quantizing and pooling up to 10 million points (Linux only)."""

import ctypes
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import voxelflow as vf
from benchmarks.peak_memory import megabytes
from benchmarks.peer_process import THREADS


def measure(work: Callable[[], Any]) -> tuple[float, float]:
    """The best time in seconds, and the peak resident bytes beyond the inputs and the results."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = megabytes("VmRSS")
    results = sum(np.prod(t.shape) * t.dtype.size for t in tf.nest.flatten(work()))
    extra = (megabytes("VmHWM") - before) * 2**20 - results
    times = []
    for _ in range(2):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times), extra


def cases(count: int) -> dict[str, Callable[[], Any]]:
    """Points in random order that nearly all have a voxel of their own, which is the worst case."""
    rng = np.random.default_rng(0)
    points = tf.constant(rng.random((count, 3), np.float32) * np.float32(count ** (1 / 3)))
    values = tf.constant(rng.random((count, 4), np.float32))

    def voxelize() -> vf.SparseTensor:
        return vf.SparseTensor(values, points, voxel_size=0.4, quantize=True)

    return {
        "sparse_quantize": lambda: vf.sparse_quantize(points, 0.4),
        "Quantize and max pool, C=4": lambda: vf.max_pool(voxelize(), 2),
    }


def main() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    for work in cases(1000).values():
        work()
    print(f"{'Work':<30}{'Points':>12}{'ms':>9}{'ns a point':>12}{'Extra bytes a point':>21}")
    for count in (1_000_000, 10_000_000):
        for name, work in cases(count).items():
            seconds, extra = measure(work)
            times = f"{seconds * 1e3:9.1f}{seconds * 1e9 / count:12.1f}"
            print(f"{name:<30}{count:12,}{times}{extra / count:21.1f}")


if __name__ == "__main__":
    main()
