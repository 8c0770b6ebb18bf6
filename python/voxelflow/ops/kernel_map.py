"""Which voxels each window of a convolution or a pooling holds."""

from typing import Any, NamedTuple

import tensorflow as tf

from voxelflow._cache import cached
from voxelflow._frame import marker
from voxelflow._library import raw_ops
from voxelflow._window import ONES, TripleLike, Window, convolution_window
from voxelflow.ops.grid import Grid, GridLike, as_grid, reached

__all__ = ["KernelMap"]


class KernelMap(NamedTuple):
    """The pairs of a `source` voxel and a `target` voxel that a window joins.

    Make one with `Grid.kernel_map`. Layers build and share their maps by themselves; an explicit
    one moves that work into `tf.data`. It is a tuple of tensors, as a `Grid` is.

    >>> kernel_map = vf.Grid.from_indices([[0, 0, 1], [0, 0, 0]]).kernel_map((1, 1, 3))
    >>> [part.numpy().tolist() for part in kernel_map.pairs()]
    [[0, 1, 1, 2], [1, 1, 0, 0], [0, 1, 0, 1]]
    """

    offset_splits: tf.Tensor
    """int64 `[K+1]`: where the pairs of each offset begin; z runs fastest."""
    source_ranks: tf.Tensor
    """uint32 `[P]`: each pair's place among the sorted source voxels."""
    target_ranks: tf.Tensor
    source: Grid
    target: Grid
    geometry: tf.Tensor
    """Empty. Its shape encodes `window` and `is_transposed`."""

    @classmethod
    def spec(
        cls,
        kernel_size: TripleLike,
        stride: TripleLike = 1,
        padding: TripleLike | None = None,
        dilation: TripleLike = 1,
        spatial_shape: TripleLike | None = None,
    ) -> "KernelMap":
        """The signature of `Grid.kernel_map` with these arguments, for grids of this extent."""
        window = convolution_window(kernel_size, stride, padding, dilation)
        source = Grid.spec(spatial_shape)
        extent = source.spatial_shape
        return cls(
            tf.TensorSpec([window.offsets + 1], tf.int64),
            *[tf.TensorSpec([None], tf.uint32)] * 2,
            source,
            Grid.spec_of_extent(extent if _keeps_grid(window) else window.output_extent(extent)),
            tf.TensorSpec(_geometry_shape(window, False), tf.uint8),
        )

    @property
    def window(self) -> Window:
        sizes = tuple(self.geometry.shape)
        return Window._make(sizes[first : first + 3] for first in (2, 5, 8, 11))

    @property
    def is_transposed(self) -> bool:
        """Whether the windows belong to the source voxels, as in a transposed convolution."""
        return bool(self.geometry.shape[1])

    @property
    def operands(self) -> tuple[tf.Tensor, ...]:
        """`offset_splits, input_ranks, output_ranks, input_order, output_order`, for an op."""
        return self[0], self[1], self[2], self.source.order, self.target.order

    def transposed(self) -> "KernelMap":
        """The same pairs from `target` to `source`. Offsets keep their numbers."""
        geometry = marker(*_geometry_shape(self.window, not self.is_transposed))
        return KernelMap(self[0], self[2], self[1], self.target, self.source, geometry)

    def pairs(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The offset, the source row and the target row of each pair, as int32 `[P]`."""
        offsets = tf.ragged.row_splits_to_segment_ids(self.offset_splits, out_type=tf.int32)
        return offsets, _rows(self.source, self.source_ranks), _rows(self.target, self.target_ranks)

    def __repr__(self) -> str:
        if len(getattr(self.geometry, "shape", ())) != 14:
            return f"KernelMap{tuple(self)}"
        pairs, sources, targets = (
            "?" if rows.shape[0] is None else rows.shape[0]
            for rows in (self.source_ranks, self.source.indices, self.target.indices)
        )
        return (
            f"KernelMap({pairs} pairs from {sources} to {targets} voxels, "
            f"{_describe(self.window)}{', transposed' * self.is_transposed})"
        )


def _describe(window: Window) -> str:
    return ", ".join(
        f"{name}={sizes[0] if len(set(sizes)) == 1 else sizes}"
        for name, sizes in window._asdict().items()
    )


def _geometry_shape(window: Window, transposed: bool) -> tuple[int, ...]:
    return 0, int(transposed), *window[0], *window[1], *window[2], *window[3]


def _rows(grid: Grid, ranks: tf.Tensor) -> tf.Tensor:
    # An empty order leaves the ranks to index the range behind it.
    table = tf.concat([tf.bitcast(grid.order, tf.int32), tf.range(grid.num_voxels)], 0)
    return tf.gather(table, tf.bitcast(ranks, tf.int32))


def _keeps_grid(window: Window) -> bool:
    return window == convolution_window(window.kernel_size, dilation=window.dilation)


def as_kernel_map(kernel_map: Any) -> KernelMap:
    """Rebuilds a KernelMap from the plain tuples that it may have become."""
    if type(kernel_map) is KernelMap:
        return kernel_map
    if not isinstance(kernel_map, (tuple, list)) or len(kernel_map) != len(KernelMap._fields):
        raise ValueError(f"kernel_map must be a KernelMap, got {type(kernel_map).__name__}")
    splits, source_ranks, target_ranks, source, target, geometry = kernel_map
    return KernelMap(splits, source_ranks, target_ranks, as_grid(source), as_grid(target), geometry)


def map_between(source: Grid, target: Grid, window: Window, transposed: bool = False) -> KernelMap:
    """The map between two given grids. A transposed map shares the forward map's pairs."""
    fine, coarse = (target, source) if transposed else (source, target)

    def build() -> Any:
        return raw_ops.voxelflow_kernel_map(*fine[:2], *coarse[:2], **window._asdict())

    splits, fine_ranks, coarse_ranks = cached(window, build, fine.indices, coarse.indices)
    ranks = (coarse_ranks, fine_ranks) if transposed else (fine_ranks, coarse_ranks)
    return KernelMap(splits, *ranks, source, target, marker(*_geometry_shape(window, transposed)))


def convolution_map(
    source: Grid,
    window: Window,
    target: GridLike | None = None,
    kernel_map: Any = None,
    downsample_mode: str = "spconv",
    transposed: bool = False,
) -> KernelMap:
    """The map of a convolution from `source`. Its `target` is the output's grid.

    A submanifold convolution passes `source` as the target. A given `kernel_map` is checked, and
    then used in place of building one.
    """
    target = None if target is None else as_grid(target, "target")
    if kernel_map is not None:
        return fitted_map(kernel_map, source, window, target, transposed, downsample_mode)
    if target is None:
        target = reached(source, window, transposed, downsample_mode)
    return map_between(source, target, window, transposed)


def grid_map(
    source: Grid, kernel_size: Any, stride: Any, padding: Any, dilation: Any, target: Any
) -> KernelMap:
    window = convolution_window(kernel_size, stride, padding, dilation)
    if target is None and window.stride == ONES and _keeps_grid(window):
        target = source
    return convolution_map(source, window, target)


def fitted_map(
    kernel_map: Any,
    source: Grid,
    window: Window,
    target: Grid | None = None,
    transposed: bool = False,
    downsample_mode: str = "spconv",
) -> KernelMap:
    """A given map between this call's own grids; an error if it was built for another call.

    Without a `target`, the map's own target is the output. A transposed call takes the forward
    map or its transpose.
    """
    given = as_kernel_map(kernel_map)
    if given.window != window:
        raise ValueError(
            f"kernel_map was built for {_describe(given.window)}, "
            f"but this call has {_describe(window)}"
        )
    if given.is_transposed != transposed:
        if not transposed:
            raise ValueError("kernel_map is transposed, but this call is not")
        given = given.transposed()
    checks = check_same_rows(given.source, source, "kernel_map was built for another input grid")
    if target is None:
        target = given.target
    else:
        checks += check_same_rows(given.target, target, "kernel_map was built for another target")
    splits = given.offset_splits
    if checks:
        with tf.control_dependencies(checks):
            splits = tf.identity(splits)
    return KernelMap(splits, given[1], given[2], source, target, given.geometry)


def check_same_rows(a: Grid, b: Grid, message: str) -> list[Any]:
    """Refuses grids that differ in their indices or their order. Gives a graph's asserts."""
    if a.indices is b.indices:
        return []

    def build() -> list[Any]:
        same = raw_ops.voxelflow_same_voxels(a.indices, b.indices)
        if not tf.executing_eagerly():
            return [tf.debugging.Assert(same, [message])]
        if not same:
            raise ValueError(message)
        return []

    return cached("same rows", build, a.indices, b.indices)
