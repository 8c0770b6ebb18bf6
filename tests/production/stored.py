"""Stores one trained model of each family in every form, and checks a folder of them.

`python -m tests.production.stored tests/stored/<version>` makes a release's fixtures. Use the
oldest supported TensorFlow and Keras, since older ones may not read what newer ones write.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import voxelflow as vf
from tests.production import families

# Training had three samples.
SIZES = [40, 0, 25, 60]


def other_layers():
    """A model of the layers that the families lack."""
    layers, points = vf.layers, keras.Input((None, 3))
    centres, features = layers.SetAbstraction(8, 0.9, 4, [4])([points, points])
    features = layers.FeaturePropagation([4])([centres, features, points])
    x = layers.Voxelize(0.4, point_range=(0, 0, 0, 3.2, 3.2, 0.8))([points, features])
    coarse = layers.SparseAdd()(
        [layers.SparseMaxPooling3D()(x), layers.SparseAveragePooling3D()(x)]
    )
    coarse = layers.SparseMap(keras.layers.Dense(2))(layers.SparseGroupNormalization(2)(coarse))
    x = layers.SparseConcatenate()([x, layers.SparseUpSampling3D()(coarse, target=x)])
    readers = layers.SparseGlobalMaxPooling3D, layers.SparseGlobalAveragePooling3D, layers.ToDense
    outputs = [layers.Devoxelize()([x, points]), *(reader()(x) for reader in readers)]
    geom = keras.layers.Reshape((1, 1, 1, -1, 3))(points)
    outputs += [splat(4, 4)([geom, geom]) for splat in (layers.VoxelPool, layers.VoxelAlign)]
    return keras.Model(points, outputs)


def flat(outputs):
    return np.concatenate([np.ravel(output) for output in outputs])


def write(folder):
    for name in families.FAMILIES:
        model, _ = families.trained(name)
        place = Path(folder, name)
        place.mkdir(parents=True)
        model.save(place / "model.keras")
        model.save_weights(place / "model.weights.h5")
        inputs = families.batch(name, SIZES, seed=1)[0]
        model.export(place / "saved_model", verbose=False)
        leaves = tf.nest.flatten(inputs, expand_composites=True)
        np.savez_compressed(place / "call.npz", *leaves, output=model(inputs))
    model, points = other_layers(), np.stack(families.clouds(np.random.default_rng(0), [30, 30]))
    model.save(Path(folder, "layers.keras"))
    np.savez_compressed(Path(folder, "layers.npz"), points=points, output=flat(model(points)))


def check_keras_files(folder):
    for name in families.FAMILIES:
        place = Path(folder, name)
        call = np.load(place / "call.npz")
        like = families.batch(name, SIZES)[0]
        leaves = [tf.constant(call[key]) for key in call if key != "output"]
        inputs = tf.nest.pack_sequence_as(like, leaves, expand_composites=True)
        loaded, fresh = keras.saving.load_model(place / "model.keras"), families.new_model(name)
        fresh.load_weights(place / "model.weights.h5")
        assert int(loaded.optimizer.iterations) == families.STEPS
        for model in (loaded, fresh):
            np.testing.assert_allclose(model(inputs), call["output"], rtol=1e-5, atol=1e-5)
    model, call = keras.saving.load_model(folder / "layers.keras"), np.load(folder / "layers.npz")
    np.testing.assert_allclose(flat(model(call["points"])), call["output"], rtol=1e-5, atol=1e-5)


if __name__ == "__main__":
    write(sys.argv[1])
