import re
import resource
import time

import numpy as np
import pytest
import tensorflow as tf

import voxelflow as vf
from tests.production.processes import in_new_process

FAR = 2**30


def voxels(*rows, **options):
    return vf.SparseTensor(np.ones((len(rows), 1), np.float32), rows, **options)


def line(count=1000):
    return voxels(*([0, 3 * i, 0, 0] for i in range(count)))


def cloud(count=1000):
    return tf.random.normal([count, 3])


MEMORY = "OOM|out of memory"
# Each request, and what its message must name.
REQUESTS = {
    "2^31 rows": (lambda: vf.gather_points(tf.zeros([2**31, 0]), [0]), r"2\^31"),
    "2^31 voxels": (lambda: vf.Grid.from_dense((2048, 1024, 1024)), r"2\^31"),
    "a coordinate past 2^30": (lambda: voxels([0, FAR + 1, 0, 0]), r"2\^30"),
    "a point past 2^30 voxels": (lambda: vf.sparse_quantize([[-2e6, 0, 0]], 1e-3), r"2\^30"),
    "refining past 2^30": (lambda: vf.refine(voxels([0, FAR - 1, 0, 0]), 2), r"2\^30"),
    "a box of 2^63 cells": (lambda: voxels([0, 0, 0, 0], [0, *[2**21] * 3]), r"2\^63"),
    "a batch of 2^63 cells": (lambda: voxels([0, 0, 0, 0], [8, *[2**20] * 3]), r"2\^63"),
    "4,913 offsets": (lambda: vf.submanifold_conv3d(line(), tf.ones([17, 17, 17, 1, 1])), "4,?096"),
    "a map of 4,097 offsets": (lambda: line().grid.kernel_map((4097, 1, 1)), "4,?096"),
    "refining by 1,000": (lambda: vf.refine(line(), 1000), r"2\^31"),
    "refining one voxel by 1,000": (lambda: vf.refine(line(1), 1000), MEMORY),
    "dilating by 1,000": (lambda: line().grid.dilated(1000), r"2\^31"),
    "a kilometre at a millimetre": (
        lambda: voxels([0, 0, 0, 0], spatial_shape=10**6, voxel_size=1e-3).to_dense(),
        r"2\^31",
    ),
    "a dense tensor of 8 GB": (
        lambda: voxels([0, 0, 0, 0], spatial_shape=(2000, 1000, 1000)).to_dense(),
        MEMORY,
    ),
    "a billion neighbours": (lambda: vf.knn(cloud(), cloud(), 10**9), MEMORY),
    "a billion samples": (lambda: vf.farthest_point_sample(tf.ones([9, 4, 3]), 10**9), MEMORY),
    "a billion points a voxel": (
        lambda: vf.hard_voxelize(cloud(), cloud(), 0.1, (-4, -4, -4, 4, 4, 4), 10**9, 1000),
        r"2\^31",
    ),
    "a BEV map of 10^12 cells": (
        lambda: vf.voxel_pool(tf.ones([1] * 6), tf.ones([1] * 5 + [3]), 10**6, 10**6),
        r"2\^31",
    ),
}


def attempt_requests():
    """Each one's message, processor seconds, and megabytes added to the peak."""

    def peak_megabytes():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    line(), cloud()
    resource.setrlimit(resource.RLIMIT_DATA, (4 * 10**9, 4 * 10**9))
    outcomes = {}
    for name, (request, _) in REQUESTS.items():
        start, before, message = time.process_time(), peak_megabytes(), "not refused"
        try:
            request()
        except (ValueError, tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError) as e:
            message = str(e)
        outcomes[name] = message, time.process_time() - start, peak_megabytes() - before
    return outcomes


@pytest.fixture(scope="module")
def outcomes():
    return in_new_process(attempt_requests)


@pytest.mark.parametrize("name", REQUESTS)
def test_a_limit_is_refused_before_any_large_allocation(outcomes, name):
    message, seconds, megabytes = outcomes[name]
    assert re.search(REQUESTS[name][1], message)
    assert seconds < 1
    assert megabytes < 50


def check_features_past_32_bits():
    """One tensor of 4 GiB and over 2^31 elements, whose last rows a 32-bit offset would miss."""
    coarse_rows, factor, channels = 2**12 + 2, 64, 2**13
    marks = tf.cast(tf.range(coarse_rows) % 251, tf.bfloat16)[:, None]
    indices = np.pad(np.arange(coarse_rows)[:, None], ((0, 0), (1, 2)))
    fine = vf.refine(vf.SparseTensor(tf.tile(marks, [1, channels]), indices), (factor, 1, 1))
    rows = coarse_rows * factor
    assert fine.values.shape.num_elements() > 2**31

    def check(values, expected):
        for channel in (0, -1):
            np.testing.assert_array_equal(values[:, channel], np.ravel(expected))

    for pool in (vf.max_pool, vf.avg_pool):
        check(pool(fine, (factor, 1, 1)).values, marks)
    check(vf.gather_points(fine.values, [0, rows - 1]), [marks[0], marks[-1]])
    check(vf.voxel_to_point(fine, fine.grid.centers()[-1:]).values, marks[-1])
    last_channel = tf.reshape(tf.one_hot(channels - 1, channels), [1, 1, 1, channels, 1])
    check(vf.submanifold_conv3d(fine, last_channel).values, tf.repeat(marks, factor))
    geom = np.full((1, 1, 1, 1, rows, 3), -1, np.float32)
    geom[..., -1, :] = 0
    volume = tf.reshape(fine.values, [1, 1, 1, 1, rows, channels])
    check(vf.voxel_pool(volume, geom, 1, 1)[..., 0, 0], marks[-1])


def test_features_past_two_gibibytes_work():
    in_new_process(check_features_past_32_bits)
