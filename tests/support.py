"""Helpers for the tests of every feature."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import voxelflow as vf

ROOT = Path(__file__).resolve().parent.parent
BUILT = ROOT / "build/tests"
EMULATED = "emulated" in os.environ.get("VOXELFLOW_LIBRARY", "")
SECOND_RUN = EMULATED or "VOXELFLOW_SIMD" in os.environ

raw = tf.load_op_library(vf.library_path())
ABSENT = np.zeros(0, np.int64)
"""No lengths, or no row splits, for a raw op."""


def data_file(name):
    """A file of the real data that VOXELFLOW_DATA names. Skips the test without it."""
    if not os.environ.get("VOXELFLOW_DATA"):
        pytest.skip("VOXELFLOW_DATA is not set")
    return Path(os.environ["VOXELFLOW_DATA"], name)


def ragged(samples):
    return tf.RaggedTensor.from_row_lengths(np.concatenate(samples), [len(s) for s in samples])


def padded(samples, fill=np.nan):
    """A padded batch, and its lengths."""
    lengths = np.array([len(sample) for sample in samples])
    batch = np.full(
        (len(samples), lengths.max() + 2, *samples[0].shape[1:]), fill, samples[0].dtype
    )
    for row, sample in zip(batch, samples, strict=True):
        row[: len(sample)] = sample
    return batch, lengths


def gradients(function, *inputs):
    """The gradients of the sum of `function(*inputs)`."""
    inputs = [tf.convert_to_tensor(x) for x in inputs]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        result = function(*inputs)
    return tape.gradient(result, inputs, unconnected_gradients="zero")


def check_gradients(function, *inputs, order=2):
    """Compares derivatives up to `order` with central differences. The inputs are float64."""
    inputs = [tf.constant(x, tf.float64) for x in inputs]
    # The step keeps clear of kinks; its rounding error is about 1e-16 / 1e-6.
    derived, measured = tf.test.compute_gradient(function, inputs, delta=1e-6)
    assert any(np.any(jacobian) for jacobian in derived), "the gradient is zero everywhere"
    for exact, estimate in zip(derived, measured, strict=True):
        np.testing.assert_allclose(exact, estimate, rtol=1e-6, atol=1e-7)
    if order > 1:

        def flat_gradient(*xs):
            # The sine makes the upstream gradient depend on the inputs too.
            grads = gradients(lambda *ys: tf.sin(function(*ys)), *xs)
            return tf.concat([tf.reshape(grad, [-1]) for grad in grads], 0)

        check_gradients(flat_gradient, *inputs, order=order - 1)


def run_python(code, *arguments, **environment):
    """Runs code in a new process, and returns what it prints."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
