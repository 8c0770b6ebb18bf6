import gc
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorflow as tf

import voxelflow as vf
from tests.production import workload
from tests.production.processes import in_new_process, in_new_processes


def digests_with_threads(threads):
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    return workload.digests()


def test_the_bits_do_not_depend_on_the_thread_count():
    one, two, eight = in_new_processes(*((digests_with_threads, n) for n in (1, 2, 8)))
    assert len(one) > 20
    assert one == two == eight


def test_eight_python_threads_get_their_own_answers():
    def work(seed):
        return workload.digests(seed=seed, columns=16)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, [0, 1] * 4)) == [work(0), work(1)] * 4


def test_eight_python_threads_share_one_grid(rng):
    points, kernel = rng.random((5000, 3), np.float32), tf.random.normal([3, 3, 3, 3, 4])

    def new_tensor():
        return vf.SparseTensor(points, points, voxel_size=0.05, quantize=True)

    def work(x):
        return vf.max_pool(vf.submanifold_conv3d(x, kernel), 2).values

    expected = work(new_tensor())
    with ThreadPoolExecutor(8) as pool:
        for _ in range(10):
            for result in pool.map(work, [new_tensor()] * 8):
                np.testing.assert_array_equal(result, expected)


def resident_megabytes_after(*step_counts):
    gc.disable()  # Nothing may wait for the cycle collector.
    rng, kernel = np.random.default_rng(0), tf.Variable(tf.ones([3, 3, 3, 3, 3]))
    sizes = []
    for steps in step_counts:
        for _ in range(steps):
            points = tf.constant(rng.random((rng.integers(200, 1000), 3), np.float32))
            with tf.GradientTape() as tape:
                x = vf.SparseTensor(points, points, voxel_size=0.1, quantize=True)
                y = vf.sparse_conv3d(vf.submanifold_conv3d(x, kernel), kernel, 2)
                y = vf.sparse_conv3d_transpose(y, kernel, 2, target=x)
                y = vf.refine(vf.max_pool(y, 2), 2, target=x)
                loss = vf.chamfer_distance(vf.voxel_to_point(y, points).values, points)
            tape.gradient(loss, kernel)
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        sizes.append(pages * resource.getpagesize() / 1e6)
    return sizes


def test_memory_is_flat_over_changing_clouds():
    """A step's maps take about 100 KB, so keeping them would add 200 MB."""
    warm, last = in_new_process(resident_megabytes_after, 200, 2000)
    assert last - warm < 5
