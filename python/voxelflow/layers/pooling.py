"""Pooling and upsampling of sparse tensors."""

from typing import Any

import keras
import tensorflow as tf

from voxelflow._window import Extent, TripleLike, Window, as_triple
from voxelflow.layers.base import serializable
from voxelflow.layers.sparse_base import SparseLayer, sparse_output
from voxelflow.ops.grid import GridLike, as_grid
from voxelflow.ops.kernel_map import KernelMap
from voxelflow.ops.pooling import (
    Divisor,
    avg_pool,
    check_divisor,
    global_avg_pool,
    global_max_pool,
    max_pool,
    refine,
)
from voxelflow.ops.sparse_tensor import SparseTensor, as_sparse, on_grid

__all__ = [
    "SparseAveragePooling3D",
    "SparseGlobalAveragePooling3D",
    "SparseGlobalMaxPooling3D",
    "SparseMaxPooling3D",
    "SparseUpSampling3D",
]


class _Resampling(SparseLayer):
    def _cast(self, x: SparseTensor) -> SparseTensor:
        values, grid = as_sparse(x)
        is_cast = values.dtype == self.compute_dtype
        return on_grid(values if is_cast else tf.cast(values, self.compute_dtype), grid)

    def _output(self, x: Any, extent: Extent | None, target: GridLike | None) -> SparseTensor:
        extent = extent if target is None else as_grid(target, "target").spatial_shape
        return sparse_output(as_sparse(x).values.shape[1:], self.compute_dtype, extent)


class _Pooling(_Resampling):
    def __init__(self, pool_size: TripleLike, strides: TripleLike | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pool_size = as_triple("pool_size", pool_size)
        x, y, z = as_triple("strides", 0 if strides is None else strides, minimum=0)
        self.strides = x or self.pool_size[0], y or self.pool_size[1], z or self.pool_size[2]

    def compute_output_spec(
        self, x: Any, target: GridLike | None = None, kernel_map: KernelMap | None = None
    ) -> SparseTensor:
        extent = Window(self.pool_size, self.strides).coarsened_extent(as_grid(x).spatial_shape)
        if target is None and kernel_map is not None:
            target = kernel_map.target
        return self._output(x, extent, target)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pool_size": self.pool_size, "strides": self.strides}


@serializable
class SparseMaxPooling3D(_Pooling):
    """`vf.max_pool` as a layer, called as `layer(x, target=None, kernel_map=None)`.

    Args:
        pool_size: The window's size: an int or three.
        strides: An int or three. None, or 0 on an axis, means the window's size.
        empty_value: What a window without voxels gives.

    >>> vf.layers.SparseMaxPooling3D(2)(vf.SparseTensor([1.0, 3.0], [[0, 0, 0], [1, 1, 1]]))
    SparseTensor(1 voxel, 1 channel, float32, batch_size=1, voxel_size=2, stride=2)
    """

    def __init__(
        self,
        pool_size: TripleLike = 2,
        strides: TripleLike | None = None,
        empty_value: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, **kwargs)
        self.empty_value = float(empty_value)

    def call(
        self, x: SparseTensor, target: GridLike | None = None, kernel_map: KernelMap | None = None
    ) -> SparseTensor:
        window = self.pool_size, self.strides
        return max_pool(self._cast(x), *window, target, self.empty_value, kernel_map)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "empty_value": self.empty_value}


@serializable
class SparseAveragePooling3D(_Pooling):
    """`vf.avg_pool` as a layer, called as `layer(x, target=None, kernel_map=None)`.

    Args:
        pool_size: The window's size: an int or three.
        strides: An int or three. None, or 0 on an axis, means the window's size.
        divisor: `"window"` for the window's volume, or `"active"` for its number of voxels.

    >>> x = vf.SparseTensor([1.0, 3.0], [[0, 0, 0], [1, 1, 1]])
    >>> vf.layers.SparseAveragePooling3D(2)(x).values.numpy().tolist()
    [[0.5]]
    """

    def __init__(
        self,
        pool_size: TripleLike = 2,
        strides: TripleLike | None = None,
        divisor: Divisor = "window",
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, **kwargs)
        check_divisor(divisor)
        self.divisor = divisor

    def call(
        self, x: SparseTensor, target: GridLike | None = None, kernel_map: KernelMap | None = None
    ) -> SparseTensor:
        window = self.pool_size, self.strides
        return avg_pool(self._cast(x), *window, target, self.divisor, kernel_map)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "divisor": self.divisor}


@serializable
class SparseUpSampling3D(_Resampling):
    """`vf.refine` as a layer, called as `layer(x, target=None, mask=None, kernel_map=None)`.

    Args:
        size: The subdivision factor: an int or three.

    >>> vf.layers.SparseUpSampling3D(2)(vf.SparseTensor([1.0], [[0, 0, 0]]))
    SparseTensor(8 voxels, 1 channel, float32, batch_size=1, voxel_size=0.5)
    """

    def __init__(self, size: TripleLike = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = as_triple("size", size)

    def call(
        self,
        x: SparseTensor,
        target: GridLike | None = None,
        mask: tf.Tensor | None = None,
        kernel_map: KernelMap | None = None,
    ) -> SparseTensor:
        # For a missing `mask`, Keras passes its own masks of `x`: a nest of Nones.
        if isinstance(mask, (tuple, list)) and any(leaf is None for leaf in tf.nest.flatten(mask)):
            mask = None
        return refine(self._cast(x), self.size, mask, target, kernel_map)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        """The mask describes the input's voxels, so Keras must not pass it on."""

    def compute_output_spec(
        self,
        x: Any,
        target: GridLike | None = None,
        mask: Any = None,
        kernel_map: KernelMap | None = None,
    ) -> SparseTensor:
        extent = Window(self.size, self.size).transposed_extent(as_grid(x).spatial_shape)
        if target is None and kernel_map is not None:
            target = kernel_map.target if kernel_map.is_transposed else kernel_map.source
        return self._output(x, extent, target)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "size": self.size}


class _GlobalPooling(_Resampling):
    def compute_output_spec(self, x: Any) -> keras.KerasTensor:
        values, grid = as_sparse(x)
        return keras.KerasTensor((grid.samples.shape[0], *values.shape[1:]), self.compute_dtype)


@serializable
class SparseGlobalMaxPooling3D(_GlobalPooling):
    """Each sample's maximum over its voxels, as `[B,C]`; 0 for an empty sample.

    >>> x = vf.SparseTensor([1.0, 3.0], [[0, 0, 0], [9, 0, 0]])
    >>> vf.layers.SparseGlobalMaxPooling3D()(x).numpy().tolist()
    [[3.0]]
    """

    def call(self, x: SparseTensor) -> tf.Tensor:
        return global_max_pool(self._cast(x))


@serializable
class SparseGlobalAveragePooling3D(_GlobalPooling):
    """Each sample's mean over its active voxels, as `[B,C]`; 0 for an empty sample.

    >>> x = vf.SparseTensor([1.0, 3.0], [[0, 0, 0], [9, 0, 0]])
    >>> vf.layers.SparseGlobalAveragePooling3D()(x).numpy().tolist()
    [[2.0]]
    """

    def call(self, x: SparseTensor) -> tf.Tensor:
        return global_avg_pool(self._cast(x))
