import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import voxelflow as vf
from tests.awkward_clouds import AWKWARD_KINDS, awkward_cloud
from tests.reference import points as reference
from tests.support import data_file, padded, ragged


def assert_exact(points, k, start=0):
    np.testing.assert_array_equal(
        vf.farthest_point_sample(points, k, start),
        reference.farthest_point_sample(points, k, start),
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("count", "k"),
    [(1, 3), (17, 17), (600, 20), (20000, 70), pytest.param(3000, 3001, marks=pytest.mark.large)],
)
def test_equals_the_plain_algorithm(rng, dtype, count, k):
    assert_exact(rng.normal(size=(count, 3)).astype(dtype), k, start=count // 3)


@pytest.mark.parametrize(
    ("count", "k"), [(40, 45), (4200, 66), pytest.param(1000, 1000, marks=pytest.mark.large)]
)
@pytest.mark.parametrize("kind", AWKWARD_KINDS)
def test_awkward_clouds(rng, kind, count, k):
    assert_exact(awkward_cloud(rng, kind, count).astype(np.float32), k)


@pytest.mark.large
def test_a_real_sweep():
    sweep = np.fromfile(data_file("lidar/nuscenes_n015_lidar_top.pcd.bin"), "f4").reshape(-1, 5)
    assert_exact(np.ascontiguousarray(sweep[:, :3]), 2048)


def test_a_repeated_point_is_taken_last():
    assert vf.farthest_point_sample([[0, 0, 0], [0, 0, 0], [1, 0, 0]], 3).numpy().tolist() == [
        0,
        2,
        1,
    ]


@pytest.mark.parametrize("count", [5, 4200])
def test_a_start_that_is_not_finite_gives_way(rng, count):
    points = rng.random((count, 3))
    points[[0, 3]] = np.nan
    assert_exact(points, 65, start=3)
    assert_exact(points * np.nan, 2)


@given(
    sizes=st.lists(st.sampled_from([0, 1, 7, 33, 600]), min_size=1, max_size=3),
    is_ragged=st.booleans(),
    seed=st.integers(0, 99),
)
def test_samples_never_see_each_other(sizes, is_ragged, seed):
    rng = np.random.default_rng(seed)
    samples = [np.round(rng.normal(size=(n, 3)) * 2) for n in sizes]
    points, lengths = (ragged(samples), None) if is_ragged else padded(samples, fill=99)
    starts = [n // 2 for n in sizes]
    np.testing.assert_array_equal(
        vf.farthest_point_sample(points, 9, starts, lengths),
        [reference.farthest_point_sample(x, 9, s) for x, s in zip(samples, starts, strict=True)],
    )


@pytest.mark.parametrize("shape", [(0, 5), (2, 0)], ids=str)
def test_empty_batches(shape):
    assert np.array_equal(
        vf.farthest_point_sample(tf.ones((*shape, 3)), 4), np.full((shape[0], 4), -1)
    )


@pytest.mark.parametrize("jit_compile", [False, True])
def test_in_a_function_with_unknown_dimensions(rng, jit_compile):
    signature = [tf.TensorSpec([None, None, 3]), tf.TensorSpec([], tf.int32)]
    sample = tf.function(
        lambda x, start: vf.farthest_point_sample(x, 5, start), signature, jit_compile=jit_compile
    )
    assert sample.get_concrete_function().structured_outputs.shape.as_list() == [None, 5]
    points = rng.random((2, 30, 3), np.float32)
    np.testing.assert_array_equal(sample(points, 7), vf.farthest_point_sample(points, 5, 7))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"k": 0}, ValueError, "k must lie"),
        ({"start": 5}, ValueError, "start must be the index"),
        ({"start": -1}, ValueError, "start must be the index"),
        ({"start": 0.5}, ValueError, "start must be an integer"),
        ({"start": 3, "lengths": [5, 3]}, tf.errors.InvalidArgumentError, "got 3 for sample 1"),
        ({"start": [0, 0, 0]}, ValueError, r"start must be an integer or \[B=2\]"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        vf.farthest_point_sample(np.ones((2, 5, 3)), **{"k": 2, **arguments})
