"""Each source's layout, by where one weight lands. The benchmark checks against spconv itself."""

import numpy as np
import pytest

import voxelflow as vf


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def test_spconv():
    weights = numbered(5, 2, 3, 4, 6)
    assert vf.convert_kernel(weights, "spconv")[1, 2, 3, 4, 0] == weights[0, 1, 2, 3, 4]
    kernel = vf.convert_kernel(weights, "spconv", (2, 3, 4), transpose=True, axes="zyx")
    assert kernel.shape == (4, 3, 2, 5, 6) and kernel[3, 2, 1, 0, 4] == weights[0, 1, 2, 3, 4]
    assert vf.convert_kernel(weights, "spconv", axes="yzx").shape == (4, 2, 3, 6, 5)


def test_spconv_reshapes_a_pointwise_kernel_unless_it_is_strided():
    weights = numbered(2, 1, 1, 1, 3)
    assert vf.convert_kernel(weights, "spconv")[0, 0, 0].tolist() == [[0, 1], [2, 3], [4, 5]]
    strided = vf.convert_kernel(weights, "spconv", stride=2)
    assert strided[0, 0, 0].tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize(
    ("source", "size", "steps"),
    [
        ("minkowski", None, (1, 3, 9)),
        ("minkowski", (2, 3, 4), (1, 2, 6)),
        ("torchsparse", (3, 5, 3), (1, 3, 15)),
        ("torchsparse", (2, 3, 4), (12, 4, 1)),
    ],
)
def test_lists_of_offsets(source, size, steps):
    weights = numbered(np.prod(size or 27), 2, 3)
    kernel = vf.convert_kernel(weights, source, size)
    assert kernel.shape[:3] == (size or (3, 3, 3))
    for tap in np.ndindex(kernel.shape[:3]):
        np.testing.assert_array_equal(kernel[tap], weights[np.dot(tap, steps)])
    transposed = vf.convert_kernel(weights, source, size, transpose=True)
    np.testing.assert_array_equal(transposed, kernel.swapaxes(3, 4))


def test_a_matrix_is_a_pointwise_kernel_and_is_copied():
    weights = numbered(2, 3)
    kernel = vf.convert_kernel(weights, "minkowski")
    assert kernel.tolist() == [[[weights.tolist()]]] and not np.shares_memory(kernel, weights)


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        ((27, 2, 2), {"source": "other"}, "source must"),
        ((27, 2, 2), {"source": "minkowski", "axes": "xxz"}, "axes must"),
        ((9, 2, 2), {"source": "minkowski"}, "kernel_size must have the weights' 9 offsets"),
        ((27, 2, 2), {"source": "spconv"}, r"\[out,k0,k1,k2,in\]"),
        ((2, 3, 3, 3, 2), {"source": "spconv", "kernel_size": 2}, r"\[out,2,2,2,in\]"),
        ((2, 3, 3, 3, 2), {"source": "torchsparse"}, r"\[K,in,out\]"),
    ],
)
def test_bad_arguments_are_named(shape, arguments, message):
    with pytest.raises(ValueError, match=message):
        vf.convert_kernel(np.zeros(shape), **arguments)
