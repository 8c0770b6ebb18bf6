import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree

import voxelflow as vf
from tests.awkward_clouds import AWKWARD_KINDS, awkward_cloud
from tests.reference import nn_distance as reference
from tests.support import ABSENT, check_gradients, data_file, gradients, padded, ragged, raw

DTYPES = [np.float32, np.float64]
InvalidArgument = tf.errors.InvalidArgumentError


def assert_exact(results, a, b):
    for got, expected in zip(results, reference.nn_distance(a, b), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "sizes", [(1, 1), (5, 17), (64, 64), (333, 2), (700, 900), (9000, 40), (4200, 4500)], ids=str
)
def test_equals_the_reference_bit_for_bit(rng, dtype, sizes):
    a, b = (rng.normal(size=(size, 3)).astype(dtype) for size in sizes)
    results = vf.nn_distance(a, b)
    assert [x.dtype for x in results] == [dtype, tf.int32] * 2
    assert_exact(results, a, b)


@pytest.mark.parametrize("count", [90, 4200], ids=["brute force", "indexed"])
@pytest.mark.parametrize("kind", AWKWARD_KINDS)
def test_awkward_clouds(rng, kind, count):
    a, b = (awkward_cloud(rng, kind, count + i).astype(np.float32) for i in range(2))
    assert_exact(vf.nn_distance(a, b), a, b)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["shifted", "blob in a sphere", "rings", "tiny"])
def test_clouds_that_lie_apart(rng, dtype, kind):
    """Rounding ties many distances here, and no bound may drop the lowest index among them."""
    a, b = rng.normal(size=(2, 700, 3))
    sphere = b / np.linalg.norm(b, axis=1, keepdims=True)
    ring = b * [1, 1, 0] / np.linalg.norm(b[:, :2], axis=1, keepdims=True)
    eps, tiny = np.finfo(dtype).eps, np.finfo(dtype).tiny
    a, b = {
        "shifted": (a, b + 0.01 / eps),
        "blob in a sphere": (a * eps, sphere),
        "rings": (a * [0, 0, 1], ring),
        "tiny": (a * 1e3 * tiny**0.5, (b + 9) * 1e3 * tiny**0.5),
    }[kind]
    a, b = a.astype(dtype), b.astype(dtype)
    assert_exact(vf.nn_distance(a, b), a, b)


@given(
    sizes=st.lists(
        st.tuples(*[st.sampled_from([0, 1, 7, 33, 100, 600])] * 2), min_size=1, max_size=4
    ),
    forms=st.tuples(*[st.sampled_from(["padded", "ragged"])] * 2),
    dtype=st.sampled_from(DTYPES),
    seed=st.integers(0, 99),
)
def test_samples_never_see_each_other(sizes, forms, dtype, seed):
    rng = np.random.default_rng(seed)
    sides = [
        [np.round(rng.normal(size=(n[s], 3)) * 4).astype(dtype) for n in sizes] for s in (0, 1)
    ]
    (a, lengths1), (b, lengths2) = (
        padded(side, fill=0) if form == "padded" else (ragged(side), None)
        for side, form in zip(sides, forms, strict=True)
    )
    results = vf.nn_distance(a, b, lengths1, lengths2)
    for sample, (n, m) in enumerate(sizes):
        rows = [(x[sample].numpy(), size) for x, size in zip(results, (n, n, m, m), strict=True)]
        assert_exact([row[:size] for row, size in rows], sides[0][sample], sides[1][sample])
        for (row, size), fill in zip(rows, (0, -1, 0, -1), strict=True):
            assert (row[size:] == fill).all()
    assert [isinstance(x, tf.RaggedTensor) for x in results[::2]] == [f == "ragged" for f in forms]


def test_an_uneven_batch_of_large_samples(rng):
    sides = [
        [rng.normal(size=(n, 3)) for n in sizes] for sizes in ((9000, 70, 3), (0, 3000, 11000))
    ]
    a, lengths = padded(sides[0])
    results = vf.nn_distance(a, ragged(sides[1]), lengths)
    for i, size in enumerate(lengths):
        rows = [results[0][i, :size], results[1][i, :size], results[2][i], results[3][i]]
        assert_exact(rows, sides[0][i], sides[1][i])
        assert (results.idx1[i, size:].numpy() == -1).all()


def assert_agrees_with_scipy(a, b):
    dist1, idx1, dist2, idx2 = vf.nn_distance(a, b)
    for own, other, dist, idx in ((a, b, dist1, idx1), (b, a, dist2, idx2)):
        expected = cKDTree(other).query(own)[0] ** 2
        # Three differences, three squares and two sums, each rounded once.
        np.testing.assert_allclose(dist, expected, rtol=4 * np.finfo(np.float32).eps)
        np.testing.assert_array_equal(((own - other[idx]) ** 2).sum(1), dist)


@pytest.mark.large
def test_a_blob_whose_rivals_fill_many_nodes(rng):
    sphere = rng.normal(size=(12000, 3))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    assert_agrees_with_scipy(np.float32(rng.normal(0, 0.003, (500, 3))), np.float32(sphere))


def test_generated_scans_agree_with_scipy():
    assert_agrees_with_scipy(*(vf.synthetic.street_scan(s, 32, 1100).points for s in (0, 1)))


@pytest.mark.large
def test_real_scans_agree_with_scipy():
    names = "lidar/semantickitti_seq00_000000.bin", "lidar/kitti_odometry_seq00_000001.bin"
    assert_agrees_with_scipy(
        *(np.fromfile(data_file(n), "f4").reshape(-1, 4)[:, :3] for n in names)
    )


@pytest.mark.parametrize("shapes", [((0, 5), (0, 4)), ((2, 0), (2, 0)), ((2, 0), (2, 4))], ids=str)
def test_empty_batches(shapes):
    a, b = (tf.ones((*shape, 3)) for shape in shapes)
    dist1, _, dist2, idx2 = vf.nn_distance(a, b)
    assert (dist1.shape, dist2.shape) == shapes
    assert np.isposinf(dist2).all() and (idx2.numpy() == -1).all()
    grads = gradients(lambda a, b: vf.nn_distance(a, b)[::2], a, b)
    assert [g.shape for g in grads] == [a.shape, b.shape] and not np.any(grads[1])


def test_empty_lists_are_empty_clouds():
    assert vf.nn_distance([], [[0, 0, 0]]).dist2 == np.inf
    assert vf.nn_distance([[], []], np.ones((2, 1, 3))).dist1.shape == (2, 0)


def test_a_target_with_no_finite_point_counts_as_empty():
    dist1, idx1, dist2, idx2 = vf.nn_distance([[0, 0, 0]], [[np.inf, 0, 0]])
    np.testing.assert_array_equal([dist1, idx1, dist2, idx2], [[np.inf], [-1], [np.nan], [-1]])


@pytest.mark.parametrize("blob", [1, 1e-3])
def test_gradient_equals_the_reference(rng, blob):
    a, b = rng.normal(size=(700, 3)), rng.normal(size=(900, 3)) * blob
    a[3], b[5] = np.nan, np.inf
    weights = rng.normal(size=700), rng.normal(size=900)

    def weighted(a, b):
        dist1, _, dist2, _ = vf.nn_distance(a, b)
        return dist1 * weights[0], dist2 * weights[1]

    _, idx1, _, idx2 = reference.nn_distance(a, b)
    expected = reference.nn_distance_grad(a, b, weights[0], idx1, weights[1], idx2)
    for got, want in zip(gradients(weighted, a, b), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-11)


def test_derivatives_of_padded_against_ragged(rng):
    def distances(a, flat):
        b = tf.RaggedTensor.from_row_splits(flat, [0, 3, 4])
        dist1, _, dist2, _ = vf.nn_distance(a, b, lengths1=[2, 3])
        return tf.concat([tf.reshape(dist1, [-1]), dist2.values], 0)

    check_gradients(distances, rng.random((2, 3, 3)) / 2, rng.random((4, 3)) / 2, order=3)


def test_derivatives_of_the_dense_op(rng):
    check_gradients(lambda a, b: raw.nn_distance(a, b).dist2, *rng.random((2, 2, 3, 3)))


def test_types_widen_and_never_round():
    far = np.array([[4.9e6 + 0.01, 0, 0]])
    assert vf.nn_distance(far, np.float32([[4.9e6, 0, 0]])).dist1[0] == (far[0, 0] - 4.9e6) ** 2
    assert vf.nn_distance([[2**24 + 1, 0, 0]], np.array([[2**24, 0, 0]])).dist1[0] == 1
    assert vf.nn_distance([[0, 0, 0]], tf.ones([1, 3])).dist1.dtype == tf.float32


def test_ragged_constants_and_short_row_splits():
    a = tf.ragged.constant([[[0.0, 0, 0], [1, 1, 1]], [[2, 2, 2]]], row_splits_dtype=tf.int32)
    assert vf.nn_distance(a, tf.zeros([2, 1, 3])).dist1.to_list() == [[0, 3], [12]]


@pytest.mark.parametrize("shape", [None, (None, None, None), (None, 7, 3)], ids=str)
def test_unknown_dimensions(rng, shape):
    traced = tf.function(vf.nn_distance).get_concrete_function(*[tf.TensorSpec(shape)] * 2)
    assert traced.structured_outputs.idx2.shape == tf.TensorShape(shape and shape[:2])
    a, b = rng.random((2, 1, 7, 3), np.float32)
    assert_exact([x[0] for x in traced(tf.constant(a), tf.constant(b))], a[0], b[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            (np.ones((3, 15, 3)), np.ones((3, 15, 3)), [10, 20, 20]),
            r"lengths1 must lie in \[0, 15\]",
        ),
        ((np.ones((2, 5, 3)), np.ones((2, 5, 3)), None, [-1, 2]), "lengths2 must lie"),
        ((np.ones((2, 5, 3)), np.ones((2, 5, 3)), [1]), r"lengths1 must have shape \[2\]"),
        ((np.ones((2, 5, 3)), np.ones((2, 5, 3)), [1.5, 2]), "lengths1 must hold integers"),
        ((np.ones((5, 3)), np.ones((5, 3)), [5]), "lengths1 needs a"),
        ((ragged([np.ones((5, 3))]), np.ones((5, 3)), [5]), "xyz1 is ragged"),
        ((np.ones((2, 5, 3)), np.ones((3, 5, 3))), "same batch size"),
        ((np.ones((5, 3)), np.ones((3, 5))), r"xyz2 must have shape .* got \(3, 5\)"),
        ((np.ones(3), np.ones((5, 3))), "xyz1 must have shape"),
        (([[[0, 0, 0]], []], np.ones((2, 5, 3))), "xyz1 .*RaggedTensor"),
        ((np.ones((5, 3), np.float16), np.ones((5, 3))), "xyz1 .*autocast=False"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        vf.nn_distance(*arguments)


@pytest.mark.parametrize(
    ("shape", "lengths", "splits", "message"),
    [
        ((3, 15, 3), [10, 20, 20], [], r"lengths1 must lie in \[0, 15\], got 20 for sample 1"),
        ((3, 15, 3), [1, 2], [], "lengths1 has 2 entries"),
        ((9, 3), [], [0, 5, 4, 9], "row_splits1 must rise .* got 4 at position 2"),
        ((9, 3), [], [1, 5, 6, 9], "row_splits1 must rise"),
        ((9, 3), [], [0, 5, 6, 2**40], "row_splits1 must rise"),
        ((9, 3), [], [0, 9], "batch size of 1, not 3"),
        ((3, 15, 2), [], [], r"xyz1 must have shape \[...rows1, 3\], got \[3, 15, 2\]"),
        ((3,), [], [], "must have rank 2 or 3"),
    ],
)
def test_the_raw_op_checks_its_layout(shape, lengths, splits, message):
    with pytest.raises(InvalidArgument, match=message):
        raw.voxelflow_nn_distance(
            tf.ones(shape), lengths, splits, tf.ones([3, 2, 3]), ABSENT, ABSENT
        )


@pytest.mark.parametrize("index", [5, -2, 2**31 - 1, -(2**31)])
def test_the_gradient_op_refuses_an_index_out_of_range(index):
    a, b = tf.ones([1, 2, 3]), tf.ones([1, 5, 3])
    with pytest.raises(InvalidArgument, match=f"idx1 must hold .* got {index} in row 1"):
        raw.nn_distance_grad(a, b, tf.ones([1, 2]), [[0, index]], tf.ones([1, 5]), [[0] * 5])


def test_the_gradient_op_checks_shapes():
    a = tf.ones([1, 2, 3])
    with pytest.raises(InvalidArgument, match=r"grad_dist2 must have shape \[1, 2\], got \[1, 3\]"):
        raw.nn_distance_grad(a, a, tf.ones([1, 2]), [[0, 0]], tf.ones([1, 3]), [[0, 0]])


def test_a_graph_without_the_type_attribute_runs():
    graph = (
        tf.function(raw.nn_distance).get_concrete_function(*[tf.TensorSpec([1, 1, 3])] * 2).graph
    )
    definition = graph.as_graph_def()
    (node,) = (node for node in definition.node if node.op == "NnDistance")
    del node.attr["T"]

    @tf.function
    def imported(a, b):
        inputs = dict(zip(node.input, (a, b), strict=True))
        return tf.graph_util.import_graph_def(definition, inputs, [f"{node.name}:0"])[0]

    assert imported(tf.zeros([1, 1, 3]), tf.ones([1, 1, 3])) == 3
