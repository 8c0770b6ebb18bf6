import numpy as np
import pytest
import tensorflow as tf

import voxelflow as vf
from tests.reference import nn_distance as reference
from tests.support import check_gradients, gradients, padded, ragged


@pytest.mark.parametrize("point_reduction", ["mean", "sum"])
@pytest.mark.parametrize("squared", [True, False])
def test_equals_the_reference(rng, squared, point_reduction):
    a = [rng.normal(size=(n, 3)) for n in (600, 1, 0, 4, 0)]
    b = [rng.normal(size=(n, 3)) for n in (70, 9, 3, 0, 0)]
    batch, lengths = padded(a)
    got = vf.chamfer_distance(batch, ragged(b), lengths, None, squared, point_reduction)
    expected = [
        reference.chamfer(*pair, squared, point_reduction) for pair in zip(a, b, strict=True)
    ]
    assert expected[2:] == [np.inf, np.inf, 0]
    np.testing.assert_allclose(got, expected, rtol=1e-13)


def test_two_single_clouds_give_a_scalar():
    assert vf.chamfer_distance(tf.ones([4, 3]), tf.zeros([2, 3])).shape == []
    assert vf.chamfer_distance(tf.ones([4, 3]), tf.zeros([1, 2, 3])).shape == [1]


@pytest.mark.parametrize("squared", [True, False])
def test_derivatives(rng, squared):
    a, b = rng.random((2, 4, 3)), rng.random((2, 3, 3))
    check_gradients(lambda a, b: vf.chamfer_distance(a, b, [4, 2], squared=squared), a, b)


def test_identical_clouds_have_no_gradient_unsquared(rng):
    a = rng.random((2, 9, 3))
    assert not np.any(vf.chamfer_distance(a, a, squared=False))
    assert not np.any(gradients(lambda a, b: vf.chamfer_distance(a, b, squared=False), a, a))


@pytest.mark.parametrize("squared", [True, False])
def test_an_empty_or_non_finite_sample_stays_apart(rng, squared):
    a, b = rng.random((2, 3, 5, 3))
    a[2, 0, 0] = np.inf

    def distance(a, b):
        return vf.chamfer_distance(a, b, [5, 0, 5], squared=squared)

    np.testing.assert_allclose(
        distance(a, b), [reference.chamfer(a[0], b[0], squared), np.inf, np.nan]
    )
    grads = np.array(gradients(distance, a, b))
    assert np.isfinite(grads).all() and grads[:, 0].all() and not grads[:, 1].any()


def test_an_unknown_reduction_is_refused():
    with pytest.raises(ValueError, match="point_reduction"):
        vf.chamfer_distance(tf.ones([1, 3]), tf.ones([1, 3]), point_reduction="max")


@pytest.mark.parametrize("form", ["dense", "padded", "ragged", "transposed"])
def test_xla_gives_the_same_values_and_gradients(rng, form):
    def distance(a, b):
        if form == "ragged":
            a = tf.RaggedTensor.from_row_splits(tf.reshape(a, [-1, 3]), [0, 1, 4, 9])
        if form == "transposed":
            a = tf.transpose(a, [2, 0, 1])
        return vf.chamfer_distance(a, b, lengths2=[40, 1, 7] if form == "padded" else None)

    def everything(a, b):
        return distance(a, b), *gradients(distance, a, b), *vf.nn_distance(a, b)

    a, b = rng.random((3, 3, 3), np.float32), rng.random((3, 40, 3), np.float32)
    for got, want in zip(
        tf.function(everything, jit_compile=True)(a, b), everything(a, b), strict=True
    ):
        np.testing.assert_array_equal(got, want)


def test_xla_reports_bad_lengths():
    compiled = tf.function(vf.chamfer_distance, jit_compile=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="lengths1 must lie"):
        compiled(tf.ones([1, 2, 3]), tf.ones([1, 2, 3]), tf.constant([3])).numpy()
