import numpy as np
import pytest
import tensorflow as tf

import voxelflow as vf
from tests.reference import points as reference
from tests.support import check_gradients, gradients, padded, ragged

InvalidArgument = tf.errors.InvalidArgumentError
SIZES = 5, 0, 9


@pytest.mark.parametrize(
    "dtype",
    [tf.float32, tf.float64, tf.bfloat16, tf.float16, tf.int8, tf.int32, tf.int64, tf.bool],
    ids=str,
)
@pytest.mark.parametrize("shape", [(), (0,), (7,), (4, 3), (2, 3, 2)], ids=str)
def test_gathers_from_one_cloud(rng, dtype, shape):
    values = tf.cast(rng.integers(0, 99, (6, 5)), dtype)
    idx = rng.integers(-1, 6, shape)
    got = vf.gather_points(values, idx)
    assert got.dtype == dtype and got.shape == (*shape, 5)
    np.testing.assert_array_equal(got, reference.gather_points(values.numpy(), idx))


@pytest.mark.parametrize("form", ["padded", "ragged"])
@pytest.mark.parametrize("inner", [(), (3,)], ids=str)
@pytest.mark.parametrize("counts", [(4, 4, 4), (2, 1, 0)], ids=["dense idx", "ragged idx"])
def test_indices_count_within_their_sample(rng, form, inner, counts):
    samples = [rng.random((n, 2)) for n in SIZES]
    values, lengths = padded(samples) if form == "padded" else (ragged(samples), None)
    idx = [rng.integers(-1, n, (m, *inner)) for n, m in zip(SIZES, counts, strict=True)]
    got = vf.gather_points(values, np.stack(idx) if counts[2] else ragged(idx), lengths)
    assert isinstance(got, tf.Tensor if counts[2] else tf.RaggedTensor)
    for i, sample in enumerate(samples):
        np.testing.assert_array_equal(got[i], reference.gather_points(sample, idx[i]))


def test_ragged_constants_and_one_index_a_sample():
    values = tf.ragged.constant([[[1.0, 2], [3, 4]], [[5, 6]]])
    idx = tf.ragged.constant([[[1], [0, -1]], [[0]]])
    assert vf.gather_points(values, idx).to_list() == [[[[3, 4]], [[1, 2], [0, 0]]], [[[5, 6]]]]
    assert vf.gather_points(values, [1, 0]).numpy().tolist() == [[3, 4], [5, 6]]
    assert vf.gather_points([[1.0]], []).shape == (0, 1)


def test_a_point_may_have_values_of_any_shape(rng):
    assert vf.gather_points([7, 8], [1, -1]).numpy().tolist() == [8, 0]
    assert vf.gather_points(tf.ragged.constant([[7.0, 8], [9]]), [1, 0]).numpy().tolist() == [8, 9]
    frames = rng.random((2, 4, 3, 3))
    np.testing.assert_array_equal(vf.gather_points(frames, [3, 0]), frames[[0, 1], [3, 0]])
    points = rng.random((2, 4, 3))
    for values in (frames, frames[..., 0, 0]):
        np.testing.assert_allclose(vf.knn_interpolate(values, points, points), values, atol=1e-12)
    assert vf.knn_interpolate([0, 10], [[0, 0, 0], [3, 0, 0]], [[1, 0, 0]]).numpy().tolist() == [2]


@pytest.mark.parametrize("sizes", [SIZES, (4,)], ids=str)
def test_values_and_points_may_differ_in_form(rng, sizes):
    values, points = ([rng.random((n, c)) for n in sizes] for c in (2, 3))
    queries = rng.random((len(sizes), 3, 3))
    mixes = [(ragged(values), *padded(points)), (padded(values)[0], ragged(points), None)]
    if len(sizes) == 1:
        for form in (ragged, np.stack):
            mixes += [(form(values), points[0], None), (values[0], form(points), None)]
    expected = vf.knn_interpolate(ragged(values), ragged(points), queries)
    for *mix, lengths in mixes:
        np.testing.assert_array_equal(vf.knn_interpolate(*mix, queries, lengths=lengths), expected)


def test_one_cloud_of_unknown_rank_keeps_its_form(rng):
    def everything(x):
        idx = vf.farthest_point_sample(x, 2)
        return idx, vf.gather_points(x, idx), vf.chamfer_distance(x, x + 1)

    points = rng.random((5, 3), np.float32)
    traced = tf.function(everything, [tf.TensorSpec(None)])
    for got, expected in zip(traced(points), everything(points), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_a_missing_index_never_reads_a_row():
    np.testing.assert_array_equal(vf.gather_points([[np.nan], [np.inf]], [-1, 1]), [[0], [np.inf]])
    assert np.array_equal(vf.gather_points(tf.ones([2, 0, 3]), [[-1], [-1]]), np.zeros((2, 1, 3)))


def test_derivatives_of_gathering(rng):
    idx = [[[0, 0], [2, -1]], [[1, 0], [1, 1]]]
    check_gradients(lambda values: vf.gather_points(values, idx), rng.random((2, 3, 2)))


@pytest.mark.parametrize("index", [3, -2, 2**32, -(2**40)])
def test_an_index_outside_its_sample_is_refused(index):
    with pytest.raises(InvalidArgument, match="idx must hold -1 or the index of a point"):
        vf.gather_points(np.ones((2, 5, 1)), np.array([[4], [index]]), lengths=[5, 3])


@pytest.mark.parametrize("forms", [("padded", "ragged"), ("ragged", "padded")], ids=str)
@pytest.mark.parametrize("k", [1, 3, 7])
def test_interpolation_equals_the_reference(rng, forms, k):
    values, points = ([rng.random((n, c)) for n in SIZES] for c in (4, 3))
    queries = [rng.random((n, 3)) for n in (6, 2, 8)]
    queries[0][:2], queries[2][0] = points[0][:2], np.nan
    (a, _), (b, lengths), (c, query_lengths) = (
        padded(side) if form == "padded" else (ragged(side), None)
        for side, form in zip((values, points, queries), (forms[0], *forms), strict=True)
    )
    got = vf.knn_interpolate(a, b, c, k, lengths, query_lengths)
    for i, sample in enumerate(zip(values, points, queries, strict=True)):
        expected = reference.knn_interpolate(*sample, k)
        np.testing.assert_allclose(got[i][: len(expected)], expected, rtol=1e-13)
        assert not np.any(got[i][len(expected) :])


def test_derivatives_of_interpolation_with_spare_slots_and_an_empty_sample(rng):
    def interpolate(*inputs):
        return vf.knn_interpolate(*inputs, lengths=[2, 0])

    check_gradients(
        interpolate, rng.random((2, 2, 1)), rng.random((2, 2, 3)), rng.random((2, 1, 3))
    )


@pytest.mark.parametrize("dtype", [tf.float32, tf.float16, tf.bfloat16], ids=str)
def test_queries_on_the_points_get_their_values_and_finite_gradients(rng, dtype):
    values, points = tf.cast(rng.random((9, 2)), dtype), rng.random((9, 3), np.float32)
    assert tf.reduce_all(vf.knn_interpolate(values, points, points) == values)
    for grad in gradients(vf.knn_interpolate, values, points, points):
        assert tf.reduce_all(tf.math.is_finite(grad))


@pytest.mark.parametrize(
    ("shape", "jit_compile"), [(None, False), ([None] * 3, False), ([None] * 3, True)], ids=str
)
def test_in_a_function_with_unknown_dimensions(rng, shape, jit_compile):
    def both(values, points):
        idx = vf.farthest_point_sample(points, 4)
        return vf.knn_interpolate(*(vf.gather_points(x, idx) for x in (values, points)), points)

    def with_gradients(*inputs):
        return both(*inputs), *gradients(both, *inputs)

    traced = tf.function(
        with_gradients, [tf.TensorSpec(shape, tf.float64)] * 2, jit_compile=jit_compile
    )
    inputs = rng.random((2, 9, 5)), rng.random((2, 9, 3))
    for got, expected in zip(traced(*inputs), with_gradients(*inputs), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-12)


def test_bad_input_is_named():
    points = np.ones((2, 5, 3))
    with pytest.raises(ValueError, match="idx must hold integers"):
        vf.gather_points(points, [[0.5], [1]])
    with pytest.raises(ValueError, match=r"idx must have shape \[B=2,...\], got \(3,\)"):
        vf.gather_points(points, [0, 1, 2])
    with pytest.raises(ValueError, match=r"idx must have shape \[B=2,...\]"):
        vf.gather_points(points, tf.ragged.constant([[0], [1], [2]]))
    with pytest.raises(ValueError, match="values must have a row for each"):
        vf.gather_points(1.0, [0])
    with pytest.raises(ValueError, match="values must have a row for each"):
        vf.knn_interpolate(np.ones((2, 6, 1)), points, points)
    with pytest.raises(InvalidArgument, match="values must have a row for each"):
        vf.knn_interpolate(ragged([np.ones((4, 1)), np.ones((6, 1))]), ragged(list(points)), points)
    uneven = ragged([np.ones((4, 3)), np.ones((6, 3))])
    for mixed in ((uneven, points), (points, uneven)):
        with pytest.raises(InvalidArgument, match="values must have a row for each"):
            vf.knn_interpolate(*mixed, points)
