"""Nearest neighbours from the full distance matrix."""

import numpy as np


def nearest(queries, targets):
    """Squared distances and indices, computed in the type of the input."""
    dist = np.full(len(queries), np.inf, queries.dtype)
    idx = np.full(len(queries), -1)
    usable = np.flatnonzero(np.isfinite(targets).all(axis=1))
    for i, query in enumerate(queries):
        if not np.isfinite(query).all():
            dist[i] = np.nan
        elif len(usable):
            with np.errstate(over="ignore"):
                x, y, z = ((targets[usable] - query) ** 2).T
                squares = x + y + z
            dist[i], idx[i] = squares.min(), usable[squares.argmin()]
    return dist, idx


def nn_distance(a, b):
    return *nearest(a, b), *nearest(b, a)


def nn_distance_grad(a, b, grad1, idx1, grad2, idx2):
    a, b = a.astype(np.float64), b.astype(np.float64)
    grads = np.zeros_like(a), np.zeros_like(b)
    for own, other, weights, idx, (to_own, to_other) in (
        (a, b, grad1, idx1, grads),
        (b, a, grad2, idx2, grads[::-1]),
    ):
        for i in np.flatnonzero(idx >= 0):
            pull = 2 * weights[i] * (own[i] - other[idx[i]])
            to_own[i] += pull
            to_other[idx[i]] -= pull
    return grads


def chamfer(a, b, squared=True, point_reduction="mean"):
    total = 0.0
    for dist in nn_distance(a.astype(np.float64), b.astype(np.float64))[::2]:
        if len(dist):
            total += getattr(np, point_reduction)(dist if squared else np.sqrt(dist))
    return total


def f_score(target, prediction, threshold):
    recall, precision = (
        np.mean(np.sqrt(d) < threshold) for d in nn_distance(target, prediction)[::2]
    )
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0
