"""A tiny model of each family, with batches for it. A batch has one sample for each of `sizes`."""

import functools

import keras
import numpy as np
import tensorflow as tf

import voxelflow as vf
from tests.support import ragged

STEPS = 40


def clouds(rng, sizes):
    return [(rng.random((size, 3)) * [3.2, 3.2, 0.8]).astype(np.float32) for size in sizes]


class Chamfer:
    def build(self):
        codes = keras.Input((4,))
        hidden = keras.layers.Dense(16, "relu")(codes)
        coarse = keras.layers.Dense(24 * 3, dtype="float32")(hidden)
        coarse = keras.layers.Reshape((24, 3), dtype="float32")(coarse)
        gaps = vf.layers.NnDistance()([coarse, -coarse])[0]
        shifts = keras.layers.Dense(3, dtype="float32")(keras.ops.expand_dims(gaps, -1))
        return keras.Model(codes, coarse + shifts)

    def loss(self, **options):
        return vf.losses.ChamferDistance(**options)

    def batch(self, rng, sizes):
        return rng.normal(size=(len(sizes), 4)).astype(np.float32), ragged(clouds(rng, sizes))


class MinkUNet:
    def build(self):
        return vf.models.MinkUNet(2, 0.2, widths=(4, 8, 4), depths=1, synchronized=True)

    def loss(self, **options):
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True, **options)

    def batch(self, rng, sizes):
        points = ragged(clouds(rng, sizes))
        return (points, points), tf.cast(points.values[:, 2] > 0.4, tf.int32)


class Second:
    def build(self):
        box = 0, 0, 0, 3.2, 3.2, 0.8
        return vf.models.SecondBackbone(0.2, box, (4, 4), 1, out_channels=4, synchronized=True)

    def loss(self, **options):
        return keras.losses.MeanSquaredError(**options)

    def batch(self, rng, sizes):
        points = ragged(clouds(rng, sizes))
        return (points, points), np.full((len(sizes), 8, 8, 1), 0.1, np.float32)


class LiftSplat:
    def build(self):
        shapes = {"features": (2, 3, 4, 5), "intrinsics": (2, 3, 3), "camera_to_ego": (2, 4, 4)}
        inputs = {name: keras.Input(shape, name=name) for name, shape in shapes.items()}
        grid = (-4, -4, -10), (1, 1, 20), 8, 8
        bev = vf.layers.LiftSplat(3, (30, 40), [1, 2, 3], *grid, mode="align")(inputs)
        return keras.Model(inputs, bev)

    def loss(self, **options):
        return keras.losses.MeanSquaredError(**options)

    def batch(self, rng, sizes):
        """The cameras of a sample of size 0 are far outside the map."""
        poses = np.tile(np.eye(4, dtype=np.float32), (len(sizes), 2, 1, 1))
        poses[..., :2, 3] = rng.uniform(-2, 2, (len(sizes), 2, 2))
        poses[np.equal(sizes, 0), :, 0, 3] = 1000
        intrinsics = np.float32([[30, 0, 20], [0, 30, 15], [0, 0, 1]])
        inputs = {
            "features": rng.normal(size=(len(sizes), 2, 3, 4, 5)).astype(np.float32),
            "intrinsics": np.tile(intrinsics, (len(sizes), 2, 1, 1)),
            "camera_to_ego": poses,
        }
        return inputs, np.full((len(sizes), 8, 8, 3), 0.1, np.float32)


FAMILIES = {
    "chamfer": Chamfer(),
    "minkunet": MinkUNet(),
    "second": Second(),
    "lift_splat": LiftSplat(),
}


def batch(name, sizes, seed=0):
    inputs, targets = FAMILIES[name].batch(np.random.default_rng(seed), sizes)
    return tf.nest.map_structure(_as_tensor, (inputs, targets))


def _as_tensor(value):
    return value if isinstance(value, tf.RaggedTensor) else tf.constant(value)


def new_model(name):
    """Built, with the same weights each time."""
    keras.utils.set_random_seed(0)
    model = FAMILIES[name].build()
    model(batch(name, [20, 20])[0])
    return model


@functools.cache
def trained(name, policy="float32"):
    """The model after `STEPS` steps of `fit`, and its loss at each."""
    keras.config.set_dtype_policy(policy)
    try:
        model, losses = new_model(name), []
        model.compile(keras.optimizers.Adam(0.02), FAMILIES[name].loss())
    finally:
        keras.config.set_dtype_policy("float32")

    class Record(keras.callbacks.Callback):
        def on_train_batch_end(self, _, logs):
            losses.append(logs["loss"])
            self.model.reset_metrics()

    batches = tf.data.Dataset.from_tensors(batch(name, [300, 0, 150])).repeat(STEPS)
    model.fit(batches, shuffle=False, verbose=0, callbacks=[Record()])
    return model, losses
