"""Sparse convolution from its definition, with a dictionary of voxels."""

import numpy as np


def pairs(fine, coarse, kernel_size, stride=1, padding=0, dilation=1):
    """For each offset `t`, the rows `(i, o)` with `fine[i] = coarse[o]*s - p + t*d`."""
    row_of = {tuple(voxel): row for row, voxel in enumerate(np.asarray(fine).tolist())}
    found = []
    for tap in np.ndindex(*kernel_size):
        reads = np.array(coarse, np.int64).reshape(-1, 4)
        reads[:, 1:] = reads[:, 1:] * stride - padding + np.multiply(tap, dilation)
        voxels = enumerate(map(tuple, reads.tolist()))
        rows = [(row_of[voxel], row) for row, voxel in voxels if voxel in row_of]
        found.append(np.array(rows, np.int64).reshape(-1, 2))
    return found


def products(pairs, values, kernel, upstream):
    """The output, and the gradients of `sum(output * upstream)` for the values and the kernel."""
    values, kernel, upstream = (np.asarray(x, np.float64) for x in (values, kernel, upstream))
    depth, groups = kernel.shape[3], values.shape[1] // kernel.shape[3]
    width = kernel.shape[4] // groups
    x, g = values.reshape(-1, groups, depth), upstream.reshape(-1, groups, width)
    w = kernel.reshape(-1, depth, groups, width)
    output, grad_x, grad_w = np.zeros_like(g), np.zeros_like(x), np.zeros_like(w)
    for k, rows in enumerate(pairs):
        i, o = rows.T
        output[o] += np.einsum("pgd,dgw->pgw", x[i], w[k])
        grad_x[i] += np.einsum("pgw,dgw->pgd", g[o], w[k])
        grad_w[k] = np.einsum("pgd,pgw->dgw", x[i], g[o])
    return (
        output.reshape(upstream.shape),
        grad_x.reshape(values.shape),
        grad_w.reshape(kernel.shape),
    )


def random_map(rng, offsets, inputs, outputs, density=0.3, shuffled=True):
    """The five map operands of an op, with no geometry behind them, and their `pairs`."""
    counts = rng.binomial(min(inputs, outputs), np.minimum(rng.random(offsets) * 2 * density, 1))
    counts[rng.random(offsets) < 0.1] = 0
    splits = np.concatenate([[0], np.cumsum(counts)])
    ranks, orders, rows = [], [], []
    for size in (inputs, outputs):
        ranks.append(np.concatenate([np.sort(rng.permutation(size)[:n]) for n in counts]))
        orders.append(rng.permutation(size if shuffled else 0))
        rows.append(orders[-1][ranks[-1]] if shuffled else ranks[-1])
    operands = splits, *(x.astype(np.uint32) for x in (*ranks, *orders))
    return operands, np.split(np.stack(rows, axis=1), splits[1:-1])
