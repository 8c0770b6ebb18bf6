"""Draws clouds, voxels and bird's-eye-view maps on Matplotlib axes. Needs the `plot` extra."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from voxelflow._clouds import CloudLike, TensorLike
from voxelflow._extras import import_extra

__all__ = ["bev", "points", "voxels"]

# The corners of a unit square, in order around it.
_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def _array(value: Any) -> NDArray[Any]:
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.name in ("bfloat16", "float16") else array


def _axes(ax: Any, projection: str | None) -> Any:
    if ax is not None:
        return ax
    return import_extra("matplotlib.pyplot", "plot").figure().add_subplot(projection=projection)


def _pick(name: str, batch: Any, sample: int) -> NDArray[Any]:
    if not 0 <= sample < batch.shape[0]:
        raise ValueError(f"sample must lie in [0, {batch.shape[0]}) for {name}, got {sample}")
    return _array(batch[sample])


def _per_row(color: Any, rows: int) -> NDArray[Any]:
    """One number a row, or RGB(A) in [0, 1]. Text labels are numbered."""
    color = _array(color)
    color = color[:, 0] if color.shape[1:] == (1,) else color
    if color.shape not in ((rows,), (rows, 3), (rows, 4)):
        raise ValueError(f"color must have shape [{rows}] or [{rows},3], got {list(color.shape)}")
    if color.ndim == 1 and color.dtype.kind == "U":
        return np.unique(color, return_inverse=True)[1]
    if color.ndim == 2 and (color.dtype.kind in "iu" or color.max(initial=0) > 1):
        return color / (255 if color.max(initial=0) < 256 else 65535)
    return color


def _finish(ax: Any) -> Any:
    ax.set(xlabel="x", ylabel="y", aspect="equal", **({"zlabel": "z"} if ax.name == "3d" else {}))
    return ax


def points(
    cloud: CloudLike,
    color: Any = None,
    *,
    ax: Any = None,
    sample: int = 0,
    size: float = 1.0,
    **style: Any,
) -> Any:
    """Draws a cloud, leaving out points that are not finite, and returns the axes.

    Args:
        cloud: `[N,3]`, `[B,N,3]`, ragged `[B,None,3]`, or the result of `vf.io.read_points`.
        color: A number, label or RGB triple for each point, or one colour's name. The default is z.
        ax: 3D axes, or 2D axes for the view from above. The default is 3D axes in a new figure.
        sample: Which sample of a batch to draw.
        size: The area of a marker, in square typographic points.
        **style: For `Axes.scatter`, such as `cmap`, `vmin` and `vmax`.

    >>> vf.plot.points(vf.synthetic.surface(500)).name
    '3d'
    """
    color, size = style.pop("c", color), style.pop("s", size)
    cloud = getattr(cloud, "positions", cloud)
    cloud = cloud if isinstance(cloud, tf.RaggedTensor) else _array(cloud)
    is_named, is_batch = isinstance(color, str), len(cloud.shape) == 3
    xyz = _pick("cloud", cloud, sample) if is_batch else cloud
    if len(xyz.shape) != 2 or xyz.shape[1] != 3:
        raise ValueError(f"cloud must have shape [N,3], [B,N,3] or [B,None,3], got {cloud.shape}")
    if is_batch and color is not None and not is_named:
        color = color if isinstance(color, tf.RaggedTensor) else _array(color)
        color = _pick("color", color, sample) if len(color.shape) > 1 else color
    # Low points first, so that from above the high ones hide them.
    shown = np.flatnonzero(np.isfinite(xyz).all(axis=1))
    shown = shown[np.argsort(xyz[shown, 2], kind="stable")]
    if not is_named:
        color = _per_row(xyz[:, 2] if color is None else color, len(xyz))[shown]
    ax = _axes(ax, "3d")
    style = {"linewidths": 0, **({"depthshade": False} if ax.name == "3d" else {}), **style}
    ax.scatter(*xyz[shown, : 3 if ax.name == "3d" else 2].T, c=color, s=size, **style)
    return _finish(ax)


def _outer_faces(cells: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The corners `[F,4,3]`, cell and axis of each face that no other cell covers."""
    faces = []
    for axis in range(3):
        across = [other for other in range(3) if other != axis]
        order = np.lexsort(cells[:, [axis, *across]].T)
        touching = (np.diff(cells[order], axis=0) == np.eye(3, dtype=int)[axis]).all(axis=1)
        for side, covered in enumerate((np.r_[False, touching], np.r_[touching, False])):
            owners = order[~covered[: len(order)]]
            corners = cells[owners, None] + np.insert(_SQUARE, axis, side, axis=1)
            faces.append((corners, owners, np.full(len(owners), axis)))
    corners, owners, axes = map(np.concatenate, zip(*faces, strict=True))
    return corners, owners, axes


def voxels(x: Any, color: Any = None, *, ax: Any = None, sample: int = 0, **style: Any) -> Any:
    """Draws voxels as boxes in world coordinates, and returns the axes.

    Args:
        x: A `vf.Grid` or a `vf.SparseTensor`.
        color: A number or an RGB triple for each row of `x`, or one colour's name. The default
            is z.
        ax: 3D axes, or 2D axes for the view from above. The default is 3D axes in a new figure.
        sample: Which sample of the batch to draw.
        **style: For Matplotlib's `PolyCollection`, such as `cmap`, `clim` and `edgecolor`.
    """
    grid = getattr(x, "grid", x)
    if not hasattr(grid, "indices") or not hasattr(grid, "voxel_size"):
        raise ValueError(f"x must be a Grid or a SparseTensor, got {type(x).__name__}")
    if not 0 <= sample < int(grid.batch_size):
        raise ValueError(f"sample must lie in [0, {int(grid.batch_size)}), got {sample}")
    indices = _array(grid.indices).astype(np.int64)
    rows = np.flatnonzero(indices[:, 0] == sample)
    corners, owners, normals = _outer_faces(indices[rows, 1:])
    corners = corners * _array(grid.voxel_size) + _array(grid.origin)
    ax = _axes(ax, "3d")
    shown = np.arange(len(owners)) if ax.name == "3d" else np.flatnonzero(normals == 2)
    shown = shown[np.argsort(corners[shown, 0, 2], kind="stable")]
    corners, owners, normals = corners[shown], rows[owners[shown]], normals[shown]

    if color is None:
        color = (indices[:, 3] + 0.5) * _array(grid.voxel_size)[2] + _array(grid.origin)[2]
    if not isinstance(color, str):
        color = _per_row(color, len(indices))[owners]
    is_mapped = not isinstance(color, str) and color.ndim == 1
    style = {"array" if is_mapped else "facecolors": color, **style}
    style = {"edgecolor": (0, 0, 0, 0.3), "linewidth": 0.2, **style}
    if ax.name != "3d":
        collections = import_extra("matplotlib.collections", "plot")
        ax.add_collection(collections.PolyCollection(corners[..., :2], **style))
        ax.autoscale_view()
    elif len(corners):
        art3d = import_extra("mpl_toolkits.mplot3d.art3d", "plot")
        had_data = ax.has_data()
        ax.add_collection3d(art3d.Poly3DCollection(corners, **style))
        ax.auto_scale_xyz(*corners.reshape(-1, 3).T, had_data)
    return _finish(ax)


def bev(
    features: TensorLike,
    *,
    ax: Any = None,
    sample: int = 0,
    channel: int | None = None,
    lower: TensorLike = 0.0,
    cell_size: TensorLike = 1.0,
    data_format: str = "channels_first",
    **style: Any,
) -> Any:
    """Draws a bird's-eye-view map with x to the right and y up, and returns the axes.

    Args:
        features: `[H,W]`, `[C,H,W]` or `[B,C,H,W]`; or the last two with channels last.
        ax: 2D axes. The default is a new figure.
        sample: Which sample of a batch to draw.
        channel: Which channel to draw. The default is the only one, or else their Euclidean norm.
        lower: The world position of the map's corner, as in `vf.frustum_geometry`.
        cell_size: The size of a cell, likewise.
        data_format: `"channels_first"` or `"channels_last"`.
        **style: For `Axes.imshow`, such as `cmap`.

    >>> ax = vf.plot.bev(np.ones((1, 8, 20, 40)), lower=(-10, -5, 0), cell_size=0.5)
    >>> ax.images[0].get_extent()
    [-10.0, 10.0, -5.0, 5.0]
    """
    if data_format not in ("channels_first", "channels_last"):
        raise ValueError(
            f"data_format must be 'channels_first' or 'channels_last', got {data_format!r}"
        )
    image = _array(features)
    if image.ndim not in (2, 3, 4):
        raise ValueError(f"features must have 2, 3 or 4 dimensions, got {list(image.shape)}")
    image = _pick("features", image, sample) if image.ndim == 4 else image
    if image.ndim == 3:
        image = np.moveaxis(image, -1, 0) if data_format == "channels_last" else image
        if channel is not None and not 0 <= channel < len(image):
            raise ValueError(f"channel must lie in [0, {len(image)}), got {channel}")
        is_norm = channel is None and len(image) != 1
        image = np.linalg.norm(image, axis=0) if is_norm else image[channel or 0]
    left, bottom, across, up = (float(x) for v in (lower, cell_size) for x in np.resize(v, 2))
    extent = left, left + across * image.shape[1], bottom, bottom + up * image.shape[0]
    ax = _axes(ax, None)
    ax.imshow(image, **{"origin": "lower", "extent": extent, "interpolation": "nearest", **style})
    return _finish(ax)
