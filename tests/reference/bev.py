"""Bird's-eye-view pooling by its formulas, with a weight for every point and cell."""

import numpy as np


def weights(geom, bev_h, bev_w, bev_d=1, mode="pool", rounding="floor", center=0.5):
    """`[B,P,bev_h,bev_w,bev_d]`."""
    points = np.asarray(geom, np.float64).reshape(len(geom), np.prod(geom.shape[1:5]), 3)
    points = np.where(np.isfinite(points).all(-1, keepdims=True), points, -1e30)
    cells = getattr(np, rounding)(points)
    along = [cells[..., [axis]] == np.arange(n) for axis, n in enumerate((bev_w, bev_h, bev_d))]
    if mode == "align":
        for axis, n in enumerate((bev_w, bev_h)):
            along[axis] = np.maximum(0, 1 - np.abs(points[..., [axis]] - center - np.arange(n)))
    return np.einsum("bpx,bpy,bpz->bpyxz", *along, dtype=np.float64)


def splat(volume, shares):
    """The map, with channels last."""
    (batch, *_, channels), (_, points, height, width, bins) = volume.shape, shares.shape
    rows = np.asarray(volume, np.float64).reshape(batch, points, channels)
    sums = shares.reshape(len(shares), points, height * width * bins).transpose(0, 2, 1) @ rows
    return sums.reshape(batch, height, width, bins * channels)


def splat_gradient(grad, shares, shape):
    """The volume's gradient, from that of the map with channels last."""
    cells = np.prod(shares.shape[2:])
    rows = np.asarray(grad, np.float64).reshape(shape[0], cells, shape[-1])
    return (shares.reshape(*shares.shape[:2], cells) @ rows).reshape(shape)


def frustum(intrinsics, to_ego, image_size, feature_size, depths, lower, cell_size, rots, trans):
    geom = np.empty((*intrinsics.shape[:2], len(depths), *feature_size, 3))
    vs, us = (np.linspace(0, size - 1, n) for size, n in zip(image_size, feature_size, strict=True))
    for b, n, d, i, j in np.ndindex(geom.shape[:-1]):
        u, v, z = np.linalg.solve(rots[b, n], [us[j], vs[i], depths[d]] - trans[b, n])
        ego = to_ego[b, n] @ [*np.linalg.solve(intrinsics[b, n], [u * z, v * z, z]), 1]
        geom[b, n, d, i, j] = (ego[:3] - lower) / cell_size
    return geom
