import keras
import numpy as np
import tensorflow as tf

import voxelflow as vf
from tests.production.families import clouds
from tests.support import ragged

SEARCHES = {"Quantize", "SortVoxels", "Coarsen", "WindowSites", "KernelMap", "WindowPlan"}


def prepare(points):
    x = vf.SparseTensor(points, points, voxel_size=0.2, quantize=True, coalesce_mode="average")
    maps = x.grid.kernel_map(3), x.grid.kernel_map(2, stride=2)
    return (x, *maps), x.values[:, 2:]


class Network(keras.Model):
    def __init__(self):
        super().__init__()
        self.same = vf.layers.SubmanifoldConv3D(8, 3, activation="relu")
        self.down = vf.layers.SparseConv3D(8, 2, strides=2)
        self.pool = vf.layers.SparseMaxPooling3D(2)
        self.up = vf.layers.SparseConv3DTranspose(1, 2, strides=2)

    def call(self, inputs):
        x, same, down = inputs
        x = self.same(x, kernel_map=same)
        coarse = self.down(x, kernel_map=down) + self.pool(x, kernel_map=down)
        return self.up(coarse, target=x, kernel_map=down).values


def searches_of(function):
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    return {node.op.removeprefix("Voxelflow") for node in nodes} & SEARCHES


def test_layers_use_the_maps_that_a_parallel_pipeline_builds(rng):
    points = ragged(clouds(rng, [300, 0, 500, 80, 0, 0, 200, 400] * 2))
    batches = tf.data.Dataset.from_tensor_slices(points).ragged_batch(2)
    prepared = batches.map(prepare, num_parallel_calls=4)
    model = Network()
    for (inputs, _), batch in zip(prepared, batches, strict=True):
        x = prepare(batch)[0][0]
        np.testing.assert_array_equal(model(inputs), model((x, None, None)))

    spec = prepared.element_spec[0]
    assert searches_of(tf.function(model).get_concrete_function((spec[0], None, None)))
    assert not searches_of(tf.function(model).get_concrete_function(spec))
    model.compile(keras.optimizers.Adam(0.01), keras.losses.MeanSquaredError(reduction="sum"))
    losses = model.fit(prepared, epochs=3, shuffle=False, verbose=0).history["loss"]
    assert losses[-1] < 0.5 * losses[0]
