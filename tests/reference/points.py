"""Point operations from full distance matrices. Distances round in the type of the input."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def squares(points, query):
    with np.errstate(over="ignore", invalid="ignore"):
        x, y, z = ((points - query) ** 2).T
        return x + y + z


def finite(points):
    return np.flatnonzero(np.isfinite(points).all(axis=1))


def knn(points, queries, k):
    dist = np.full((len(queries), k), np.nan, queries.dtype)
    idx = np.full((len(queries), k), -1)
    usable = finite(points)
    for i in finite(queries):
        distances = squares(points[usable], queries[i])
        nearest = np.argsort(distances, kind="stable")[:k]
        dist[i] = np.inf
        dist[i, : len(nearest)], idx[i, : len(nearest)] = distances[nearest], usable[nearest]
    return dist, idx


def ball_query(points, queries, radius, k, order="nearest"):
    idx = np.full((len(queries), k), -1)
    for i, query in enumerate(queries):
        distances = squares(points, query)
        inside = np.flatnonzero(np.sqrt(distances) < points.dtype.type(radius))
        if order == "nearest":
            inside = inside[np.argsort(distances[inside], kind="stable")]
        idx[i, : len(inside)] = inside[:k]
    return idx, (idx >= 0).sum(axis=1)


def farthest_point_sample(points, k, start=0):
    idx = np.full(k, -1)
    usable = finite(points)
    nearest = np.full(len(points), -1.0)
    nearest[usable] = np.inf
    for i in range(min(k, len(usable))):
        idx[i] = start if i == 0 and start in usable else nearest.argmax()
        nearest = np.fmin(nearest, squares(points, points[idx[i]]))
        nearest[idx[i]] = -1
    return idx


def gather_points(values, idx):
    return np.concatenate([values, np.zeros((1, values.shape[1]), values.dtype)])[idx]


def knn_interpolate(values, points, queries, k=3):
    dist, idx = knn(points.astype(np.float64), queries.astype(np.float64), k)
    weights = np.where(idx < 0, 0, 1 / np.maximum(dist, 1e-16))
    total = weights.sum(axis=1, keepdims=True)
    return (weights[..., None] * gather_points(values, idx)).sum(1) / np.where(total, total, 1)


def earth_movers_distance(a, b):
    offsets = a.astype(np.float64)[:, None] - b.astype(np.float64)
    costs = np.hypot.reduce(offsets, axis=-1)
    return costs[linear_sum_assignment(costs)].mean() if len(a) else 0.0
