"""Voxel topology with Python's sets and unbounded integers."""

import itertools

import numpy as np


def triple(value):
    return [int(item) for item in np.broadcast_to(value, 3)]


def as_rows(voxels):
    """A set of voxels as sorted `[M,4]`."""
    return np.array(sorted(voxels), np.int64).reshape(-1, 4)


def tuples(indices):
    return [tuple(row) for row in np.asarray(indices).tolist()]


def quantize(points, samples, voxel_size, origin):
    """indices, index, inverse and counts. A point of a negative sample is padding."""
    dtype = points.dtype
    kept = np.flatnonzero(np.isfinite(points).all(axis=1) & (samples >= 0))
    cells = np.floor((points[kept] - np.asarray(origin, dtype)) / np.asarray(voxel_size, dtype))
    rows = np.column_stack([samples[kept], cells.astype(np.int64)])
    indices, index, groups, counts = np.unique(
        rows, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    inverse = np.full(len(points), -1)
    inverse[kept] = groups.reshape(-1)
    return indices, kept[index], inverse, counts


def window_cells(site, kernel_size, stride, padding, dilation):
    """The cells of one site's window, z fastest."""
    axes = zip(site[1:], *map(triple, (kernel_size, stride, padding, dilation)), strict=True)
    ranges = [[o * s - p + t * d for t in range(k)] for o, k, s, p, d in axes]
    return itertools.product([site[0]], *ranges)


def inside(voxels, extent):
    if extent is None:
        return voxels
    return {v for v in voxels if all(0 <= c < e for c, e in zip(v[1:], extent, strict=True))}


def sites(indices, kernel_size, stride, padding, dilation=1):
    """The set of sites whose window holds a voxel."""
    found = set()
    for voxel in tuples(indices):
        axes = zip(voxel[1:], *map(triple, (kernel_size, stride, padding, dilation)), strict=True)
        ranges = [
            [(c + p - t * d) // s for t in range(k) if (c + p - t * d) % s == 0]
            for c, k, s, p, d in axes
        ]
        found.update(itertools.product([voxel[0]], *ranges))
    return found


def transposed_sites(indices, *window):
    return {cell for site in tuples(indices) for cell in window_cells(site, *window)}


def parents(indices, factor):
    return tuples(np.asarray(indices, np.int64) // [1, *triple(factor)])


def pairs(source, target, *window):
    """The set of (offset, source row, target row)."""
    row_of = {voxel: row for row, voxel in enumerate(tuples(source))}
    return {
        (offset, row_of[cell], row)
        for row, site in enumerate(tuples(target))
        for offset, cell in enumerate(window_cells(site, *window))
        if cell in row_of
    }


def spdownsample(coords, stride, kernel_size, padding, spatial_range, mode):
    s, k, p = (np.array(triple(value)) for value in (stride, kernel_size, padding))
    is_simple = mode == "minkowski" or all((s == 1) | (s == k))
    found = set(parents(coords, s)) if is_simple else sites(coords, k, s, p)
    if spatial_range is not None:
        extent = np.array(spatial_range[-3:])
        if len(spatial_range) == 3:
            extent = -(-extent // s) if is_simple else (extent + 2 * p - k) // s + 1
        found = inside(found, extent)
    elif not is_simple and found:
        low = np.minimum(0, coords[:, 1:].min(axis=0) // s)
        high = (coords[:, 1:].max(axis=0) + 2 * p - (k - 1)) // s
        found = {v for v in found if all(low <= v[1:]) and all(v[1:] <= high)}
    return as_rows(found)


def random_voxels(rng, count, low=-6, high=6, batch=2):
    """Up to `count` distinct int32 voxels, shuffled."""
    rows = np.column_stack([rng.integers(0, batch, count), rng.integers(low, high, (count, 3))])
    return rng.permutation(np.unique(rows, axis=0)).astype(np.int32)
