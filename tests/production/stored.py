"""Stores one trained model of each family in every form, and checks a folder of them.

`python -m tests.production.stored tests/stored/<version>` makes a release's fixtures. Use the
oldest supported TensorFlow and Keras, since older ones may not read what newer ones write.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tests.production import families

# Training had three samples.
SIZES = [40, 0, 25, 60]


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


if __name__ == "__main__":
    write(sys.argv[1])
