"""Batch and group normalisation in float64."""

import numpy as np


def moments(values, samples=None, batch_size=1, groups=-1):
    """The `[B,C]` mean and variance, and the `[B]` row counts."""
    values = np.asarray(values, np.float64)
    samples = np.zeros(len(values), int) if samples is None else np.asarray(samples)
    channels = values.shape[1]
    width = 1 if groups == -1 else channels // groups
    mean, variance = np.zeros((2, batch_size, channels))
    for sample in np.unique(samples):
        for first in range(0, channels, width):
            group = values[samples == sample, first : first + width]
            mean[sample, first : first + width] = group.mean()
            variance[sample, first : first + width] = group.var()
    return mean, variance, np.bincount(samples, minlength=batch_size)


def normalize(values, mean, variance, gamma, beta, epsilon, residual=None, relu=False):
    """`mean` and `variance` are `[C]`, or `[M,C]` with each row's own."""
    outputs = (np.asarray(values, np.float64) - mean) / np.sqrt(variance + epsilon) * gamma + beta
    if residual is not None:
        outputs = outputs + np.asarray(residual, np.float64)
    return np.maximum(outputs, 0) if relu else outputs
