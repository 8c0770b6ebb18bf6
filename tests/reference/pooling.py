"""Pooling windows and point-voxel transfer, by comparing every pair."""

import itertools

import numpy as np


def coarsened(indices, stride):
    return np.unique(np.asarray(indices, np.int64) // np.r_[1, np.broadcast_to(stride, 3)], axis=0)


def windows(indices, targets, factor, stride):
    """For each target, the rows in its window, with z running fastest."""
    indices = np.asarray(indices, np.int64)
    ranked = np.lexsort(indices.T[::-1])
    size, step = (np.r_[1, np.broadcast_to(value, 3)] for value in (factor, stride))
    offsets = (indices[ranked] - target * step for target in np.asarray(targets, np.int64))
    return [ranked[np.all((offset >= 0) & (offset < size), axis=1)] for offset in offsets]


def containing(indices, points, voxel_size, origin):
    """The row of the voxel that holds each of `[P,4]` points, or -1."""
    rows = {tuple(index): row for row, index in enumerate(np.asarray(indices).tolist())}
    cells = np.floor((points[:, 1:] - origin) / voxel_size)
    return np.array([rows.get(tuple(cell), -1) for cell in np.c_[points[:, :1], cells]], int)


def trilinear_matrix(indices, points, voxel_size, origin, normalize):
    """`[P,M]`: the weight of each voxel at each of `[P,4]` points."""
    centres = origin + (indices[:, 1:] + 0.5) * voxel_size
    tents = np.maximum(0, 1 - np.abs(points[:, None, 1:] - centres) / voxel_size)
    weights = np.nan_to_num(tents.prod(-1)) * (points[:, None, 0] == indices[:, 0])
    totals = weights.sum(1, keepdims=True)
    return weights / np.where(totals > 0, totals, 1) if normalize else weights


def hard_voxelize(points, values, voxel_size, point_range, max_points, max_voxels):
    """Takes `[P,4]` points one by one. Gives the voxels, their indices and their counts."""
    low, high = np.reshape(point_range, (2, 3))
    extent, held = np.round((high - low) / voxel_size), {}
    for point, value in zip(points, values, strict=True):
        cell = np.floor((point[1:] - low) / voxel_size)
        if not np.all((cell >= 0) & (cell < extent)):
            continue
        key = (int(point[0]), *map(int, cell))
        if key in held or sum(other[0] == key[0] for other in held) < max_voxels:
            held.setdefault(key, []).append(value)
    keys = sorted(held)
    voxels = np.zeros((len(keys), max_points, values.shape[1]))
    for slots, key in zip(voxels, keys, strict=True):
        for slot, value in enumerate(itertools.islice(held[key], max_points)):
            slots[slot] = value
    return voxels, np.reshape(keys, (-1, 4)), [min(len(held[key]), max_points) for key in keys]
