"""Each coarse grid and kernel map is built once, and lives no longer than its tensors."""

import collections
import gc
import inspect
import weakref
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

import voxelflow as vf
from tests.reference.voxels import random_voxels
from voxelflow._library import raw_ops

BUILDERS = "sort_voxels", "coarsen", "window_sites", "kernel_map"


@pytest.fixture
def builds(monkeypatch):
    """How often each op was run, or was put into a graph."""
    counts = collections.Counter()
    for name in BUILDERS:
        op = getattr(raw_ops, f"voxelflow_{name}")

        def counted(*args, name=name, op=op, **kwargs):
            counts[name] += 1
            return op(*args, **kwargs)

        monkeypatch.setattr(raw_ops, f"voxelflow_{name}", counted)
    return counts


def ten_layers():
    x = vf.layers.SparseInput(2)
    skip = vf.layers.SubmanifoldConv3D(2, 3)(vf.layers.SubmanifoldConv3D(2, 3)(x))
    y = vf.layers.SparseConv3D(2, 2, strides=2)(skip) + vf.layers.SparseMaxPooling3D(2)(skip)
    y = vf.layers.SubmanifoldConv3D(2, 3)(vf.layers.SubmanifoldConv3D(2, 3)(y))
    y = vf.layers.SparseConv3DTranspose(2, 2, strides=2)(y, target=skip) + skip
    y = vf.layers.SubmanifoldConv3D(2, 3)(y)
    first, second = (vf.layers.SparseConv3D(2, 3, strides=2)(y) for _ in range(2))
    return keras.Model(x, (first + second).values)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_ten_layers_build_each_map_once(rng, builds, wrap):
    model, rows = ten_layers(), random_voxels(rng, 60)
    builds.clear()

    @wrap
    def step(values, indices):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(vf.SparseTensor(values, indices)) ** 2)
        return tape.gradient(loss, model.trainable_weights)

    gradients = step(tf.ones((len(rows), 2)), tf.constant(rows))
    assert all(np.any(gradient) for gradient in gradients)
    # Kernel 3 on each of two levels, and kernels 2 and 3 between them.
    assert builds == {"sort_voxels": 1, "coarsen": 1, "window_sites": 1, "kernel_map": 4}


def test_a_map_belongs_to_its_window_and_its_indices(rng, builds):
    grid = vf.Grid.from_indices(random_voxels(rng, 60), voxel_size=0.5)
    assert grid.kernel_map((1, 3, 3)).offset_splits.shape == (10,)
    assert grid.kernel_map(3).offset_splits.shape == (28,)
    same_rows = vf.Grid.from_indices(grid.indices, voxel_size=3)
    assert same_rows.kernel_map([3, 3, 3]).source_ranks is grid.kernel_map(3).source_ranks
    assert builds["kernel_map"] == 2
    assert [g.coarsened(2).voxel_size[0].numpy() for g in (grid, same_rows)] == [1, 6]
    # Python gives a new tensor the identity of one that has gone.
    for count in range(1, 20):
        target = vf.Grid.from_indices(grid.indices[:count], 2)
        assert grid.kernel_map(1, target=target).source_ranks.shape == (count,)


def test_nothing_outlives_its_tensors(rng):
    grid, target = (vf.Grid.from_indices(random_voxels(rng, 60)) for _ in range(2))
    gc.disable()
    try:
        between = weakref.ref(grid.kernel_map(3, target=target).source_ranks)
        own = [
            weakref.ref(tensor)
            for tensor in (
                grid.indices,
                grid.kernel_map(3).source_ranks,
                grid.kernel_map(3, 2).source_ranks,
                grid.coarsened(2).kernel_map(3).source_ranks,
                grid.refined(2).kernel_map(2, 2, target=grid).source_ranks,
                grid.union(grid).indices,
            )
        ]
        assert between() is not None
        del target
        assert between() is None and all(tensor() is not None for tensor in own)
        del grid
        assert all(tensor() is None for tensor in own)
    finally:
        gc.enable()


def test_a_branch_uses_outer_maps_but_keeps_its_own(rng, builds):
    @tf.function(autograph=False)
    def pairs(grid, choice):
        def count(size):
            return tf.size(grid.kernel_map(size).source_ranks)

        return count(3), tf.cond(choice, lambda: count(3) + count(5), lambda: count(5)), count(5)

    grid = vf.Grid.from_indices(random_voxels(rng, 60))
    small, both, large = pairs(grid, tf.constant(True))
    assert builds["kernel_map"] == 4
    assert both == small + large and large == tf.size(grid.kernel_map(5).source_ranks)


def test_a_captured_grid_has_its_map_built_outside_the_graph(rng, builds):
    grid = vf.Grid.from_indices(random_voxels(rng, 60, 0, 6), spatial_shape=6)
    for _ in range(2):
        traced = tf.function(lambda: grid.kernel_map(3, 2).pairs())
        np.testing.assert_array_equal(traced(), grid.kernel_map(3, 2).pairs())
    assert (builds["window_sites"], builds["kernel_map"]) == (1, 1)
    rebuilt = tf.function(lambda: vf.Grid.from_indices(grid.indices).kernel_map(3).pairs())
    np.testing.assert_array_equal(rebuilt(), grid.kernel_map(3).pairs())


def test_threads_share_one_result(rng):
    grid = vf.Grid.from_indices(random_voxels(rng, 300))
    with ThreadPoolExecutor(8) as pool:
        maps = list(pool.map(lambda _: grid.kernel_map(3, 2), range(8)))
    assert len({(id(found.source_ranks), id(found.target.indices)) for found in maps}) == 1


def test_a_model_takes_a_map_that_was_built_ahead(rng, builds, tmp_path):
    x, given = vf.layers.SparseInput(2), vf.layers.KernelMapInput(3, 2)
    layer = vf.layers.SparseConv3D(2, 3, strides=2)
    keras.Model([x, given], layer(x, kernel_map=given).values).save(tmp_path / "model.keras")
    rows = random_voxels(rng, 60)
    x, twin = (vf.SparseTensor(np.ones((len(rows), 2), np.float32), rows) for _ in range(2))
    expected, kernel_map = layer(twin).values, twin.grid.kernel_map(3, 2)
    builds.clear()
    model = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(model([x, kernel_map]), expected)
    assert not builds


def test_autograph_leaves_the_library_alone(monkeypatch):
    """Converting it would take seconds of every first trace."""
    sources, original = [], inspect.getsourcefile

    def recorded(function):
        sources.append(getattr(function, "__module__", None) or "")
        return original(function)

    monkeypatch.setattr(inspect, "getsourcefile", recorded)

    @tf.function
    def everything(points):
        grid = vf.Grid.from_points(points, 0.5).dilated(1).coarsened(2).refined(2)
        x = vf.point_to_voxel(vf.PointTensor(points, points), grid.union(grid))
        x = vf.refine(vf.avg_pool(vf.max_pool(x, 2), 2), 2)
        x = x.with_values(x.values).prune(x.grid.lookup(x.indices) > 0)
        data, _ = vf.max_pool_batch(x.grid, 2, x.grid.jagged_like(x.grid.centers()))
        return data, vf.voxel_to_point(x, points).values, x.grid.kernel_map(3).pairs()

    everything.get_concrete_function(tf.TensorSpec([None, 3]))
    assert __name__ in sources and not [name for name in sources if name.startswith("voxelflow")]
