"""How often the CUDA kernels make the host wait. A wait leaves the card with nothing queued."""

import ctypes

import numpy as np
import pytest
import tensorflow as tf

import voxelflow as vf
from tests.support import EMULATED, gradients

pytestmark = pytest.mark.skipif(not EMULATED, reason="only the emulation counts waits")


def waits_of(function, *arguments):
    counter = ctypes.CDLL(vf.library_path()).voxelflow_emulated_waits
    before = counter()
    function(*arguments)
    return counter() - before


@pytest.mark.parametrize("mode", ["pool", "align"])
def test_bev_pooling_never_waits(rng, mode):
    plain, fused = getattr(vf, f"voxel_{mode}"), getattr(vf, f"voxel_{mode}_fast")
    geom = rng.uniform(0, 4, (2, 1, 3, 2, 2, 3)) * [1, 1, 0.2]
    volume, depth = rng.random((2, 1, 3, 2, 2, 4)), rng.random((2, 1, 3, 2, 2))
    images = rng.random((2, 1, 4, 2, 2))
    assert waits_of(gradients, lambda x: plain(x, geom, 4, 4), volume) == 0
    assert waits_of(gradients, lambda *xs: fused(*xs, geom, 4, 4), depth, images) == 0


def test_chamfer_on_dense_batches_waits_only_to_validate_the_gradient(rng):
    a, b = rng.random((2, 2, 20, 3))
    assert waits_of(vf.chamfer_distance, a, b) == 0
    assert waits_of(gradients, vf.chamfer_distance, a, b) == 2


def test_layers_on_a_known_grid_never_wait(rng):
    grid = vf.Grid.from_points(rng.random((40, 3)), 0.25)
    norm = vf.layers.SparseBatchNormalization(dtype="float64")

    def network(values, kernel):
        x = norm(vf.submanifold_conv3d(vf.SparseTensor(values, grid), kernel), training=True)
        x = vf.sparse_conv3d_transpose(vf.sparse_conv3d(x, kernel, 2), kernel, 2, target=grid)
        x = vf.refine(vf.max_pool(x, 2) + vf.avg_pool(x, 2), 2, target=grid)
        return vf.global_max_pool(x)

    inputs = rng.random((grid.num_voxels, 2)), rng.random((3, 3, 3, 2, 2))
    assert waits_of(gradients, network, *inputs) > 0
    assert waits_of(gradients, network, *inputs) == 0


def test_a_unet_waits_only_for_the_topology_of_each_resolution(rng):
    def step(stages, depths):
        model = vf.models.MinkUNet(2, 0.125, widths=(4,) * stages, depths=depths)
        with tf.GradientTape() as tape:
            logits = model(tuple(rng.random((2, 30, 3), np.float32)), training=True)
        tape.gradient(logits, model.trainable_weights)

    # Two resolutions, then three with more layers at each.
    two, three = waits_of(step, 3, 1), waits_of(step, 5, 2)
    assert two <= 13 and three - two <= 9
