"""Clouds that are hard on spatial indexes and on rounding."""

import numpy as np

AWKWARD_KINDS = [
    *("lattice", "equal", "collinear", "outlier"),
    *("far from the origin", "every scale", "overflowing", "not finite"),
]


def awkward_cloud(rng, kind, count):
    points = rng.normal(size=(count, 3))
    if kind == "lattice":
        return np.round(points * 3)
    if kind == "equal":
        return np.ones_like(points)
    if kind == "collinear":
        return points[:, :1] * [1, 2, 3]
    if kind == "outlier":
        points[count // 2] = 1e12
    if kind == "far from the origin":
        return points + 1e5
    if kind == "every scale":
        return points * 2.0 ** rng.integers(-40, 40, (count, 1))
    if kind == "overflowing":
        return points * 5e37
    if kind == "not finite":
        points[rng.integers(count, size=30), rng.integers(3, size=30)] = [
            np.nan,
            np.inf,
            -np.inf,
        ] * 10
    return points
