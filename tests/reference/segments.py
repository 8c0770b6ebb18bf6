"""Reductions over lists of rows."""

import numpy as np


def members(ids, count):
    return [np.flatnonzero(np.asarray(ids) == segment) for segment in range(count)]


def reduce_rows(values, groups, mode, empty=0.0):
    """One row for each list of row indices in `groups`."""
    values = np.asarray(values, np.float64)
    reduce = {
        "sum": lambda rows: rows.sum(0),
        "average": lambda rows: rows.mean(0),
        "sample": lambda rows: rows[0],
        "max": lambda rows: rows.max(0),
    }[mode]
    result = np.full((len(groups), *values.shape[1:]), empty)
    for segment, rows in enumerate(groups):
        if len(rows):
            result[segment] = reduce(values[rows])
    return result


def reduce_rows_gradient(values, groups, mode, upstream):
    values, upstream = np.asarray(values, np.float64), np.asarray(upstream, np.float64)
    grad = np.zeros_like(values)
    for rows, share in zip(groups, upstream, strict=True):
        if len(rows) == 0:
            continue
        if mode == "max":
            place = np.arange(len(rows)).reshape(-1, *[1] * share.ndim)
            grad[rows] += np.where(place == values[rows].argmax(0), share, 0)
        elif mode == "sample":
            grad[rows[0]] += share
        else:
            grad[rows] += share / len(rows) if mode == "average" else share
    return grad


def weighted_sum(values, rows, weights):
    padded = np.concatenate([values, np.zeros((1, *values.shape[1:]))])
    return np.einsum("sk,sk...->s...", weights, padded[rows])
