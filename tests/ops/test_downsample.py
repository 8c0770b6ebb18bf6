import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import voxelflow as vf
from tests.reference import voxels as reference
from tests.support import raw


def triples(low, high):
    return st.one_of(st.integers(low, high), st.tuples(*[st.integers(low, high)] * 3))


def along_x(values, *arguments, **options):
    return (
        vf.spdownsample([[0, x, 0, 0] for x in values], *arguments, **options)[:, 1]
        .numpy()
        .tolist()
    )


@pytest.mark.parametrize("mode", ["spconv", "minkowski"])
@pytest.mark.parametrize("entries", [0, 3, 4])
@given(st.integers(0, 99), triples(1, 4), triples(1, 5), triples(0, 3))
def test_agrees_with_the_definition(mode, entries, seed, stride, kernel_size, padding):
    rng = np.random.default_rng(seed)
    coords = reference.random_voxels(rng, 25, rng.integers(-9, 4), 9)
    coords = np.concatenate([coords, coords[:3]])
    spatial_range = [2, *rng.integers(1, 10, 3).tolist()][-entries:] if entries else None
    arguments = coords, stride, kernel_size, padding, spatial_range, mode
    np.testing.assert_array_equal(vf.spdownsample(*arguments), reference.spdownsample(*arguments))


def test_the_general_rule_gives_the_sites_of_dense_pooling(rng):
    occupied = rng.random((2, 9, 8, 7)) < 0.05
    dense = tf.pad(occupied[..., None].astype(np.float32), [[0, 0], *[[1, 1]] * 3, [0, 0]])
    expected = np.argwhere(tf.nn.max_pool3d(dense, 3, 2, "VALID")[..., 0])
    np.testing.assert_array_equal(
        vf.spdownsample(np.argwhere(occupied), 2, 3, 1, (9, 8, 7)), expected
    )


def test_examples_on_one_axis():
    assert along_x([0, 3, 4], 2, 3, 1) == [0, 1, 2]
    assert along_x([3], 2, 3, 1) == [1]
    assert along_x([3], 2, 3, 1, spatial_range=[1, 3, 1, 1]) == [1, 2]
    assert along_x([-1, 4]) == [-1, 2]


def test_large_coordinates_are_divided_as_integers():
    assert along_x([16777219]) == [8388609]


def test_batch_indices_survive_a_spatial_range():
    coords = [[2, 5, 5, 5], [0, 1, 1, 1], [1, 2, 2, 2]]
    for spatial_range in ([8, 8, 8], tf.constant([3, 4, 4, 4])):
        sites = vf.spdownsample(coords, spatial_range=spatial_range)
        assert sites.numpy().tolist() == [[0, 0, 0, 0], [1, 1, 1, 1], [2, 2, 2, 2]]


def test_three_columns_no_rows_and_unknown_sizes():
    assert raw.voxelflow_sp_downsample([[5, -3, 2]]).numpy().tolist() == [[0, 2, -2, 1]]
    downsample = tf.function(
        lambda c: vf.spdownsample(c, 2, 3, 1), input_signature=[tf.TensorSpec(None, tf.int64)]
    )
    assert downsample(np.zeros((0, 4), np.int64)).shape == (0, 4)


@pytest.mark.parametrize(
    "options",
    [
        {"downsample_mode": "other"},
        {"stride": 0},
        {"stride": 1.5},
        {"kernel_size": (2, 2)},
        {"padding": -1},
        {"spatial_range": [4, 4]},
        {"spatial_range": [4, -4, 4]},
        {"coords": [[0, 0]]},
    ],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        vf.spdownsample(**{"coords": [[0, 0, 0, 0]], **options})


@pytest.mark.parametrize("row", [[0, 0.5, 0, 0], [-1, 0, 0, 0], [0, 2**32, 0, 0], [1, 0, 0, 0]])
def test_bad_coordinates_are_refused(row):
    with pytest.raises(tf.errors.InvalidArgumentError, match="coords"):
        vf.spdownsample([row], spatial_range=[1, 4, 4, 4])
