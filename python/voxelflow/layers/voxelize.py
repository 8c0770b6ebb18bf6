"""From points to voxels, and back."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from voxelflow._frame import as_vector, make_frame
from voxelflow.layers.base import serializable
from voxelflow.layers.sparse_base import SparseLayer, sparse_output
from voxelflow.ops.coalesce import CoalesceMode, check_coalesce_mode
from voxelflow.ops.hard_voxelize import quantize_in_range, range_box
from voxelflow.ops.point_tensor import PointTensor, in_form_of, restored_points
from voxelflow.ops.point_voxel import (
    Interpolation,
    as_clouds_of,
    check_interpolation,
    read_at_points,
    voxelize_quantized,
)
from voxelflow.ops.quantize import quantize_points
from voxelflow.ops.sparse_tensor import SparseTensor, as_sparse, on_grid

__all__ = ["Devoxelize", "Voxelize"]


def _unpacked(inputs: Any, usage: str) -> tuple[Any, Any, Any]:
    """Two inputs, and the lengths or None."""
    is_sequence = isinstance(inputs, (list, tuple)) and not isinstance(inputs, SparseTensor)
    if not is_sequence or len(inputs) not in (2, 3):
        raise ValueError(f"{usage}, with the lengths of a padded batch as an optional third")
    first, second, lengths = (*inputs, None)[:3]
    return first, second, lengths


@serializable
class Voxelize(SparseLayer):
    """Merges `[points, features]` into a `SparseTensor` of sorted voxels.

    `points` is `[N,3]`, `[B,N,3]`, ragged `[B,None,3]`, or `[P,4]` with the batch index first, and
    `features` has the same form. A padded batch comes as `[points, features, lengths]`. A
    `PointTensor` serves too. Points that are not finite are left out.

    Args:
        voxel_size: A number or three.
        origin: The world position of voxel 0's lowest corner.
        point_range: `(x0,y0,z0,x1,y1,z1)`. It sets the origin and the `spatial_shape`
            `round(range / voxel_size)`; a point whose voxel lies outside is left out.
        coalesce_mode: `"sum"`, `"average"`, `"sample"` (the first point) or `"max"`.

    >>> points, features = tf.constant([[0.1, 0, 0], [0.3, 0, 0]]), tf.constant([[1.0], [3.0]])
    >>> vf.layers.Voxelize(0.5)([points, features]).values.numpy().tolist()
    [[2.0]]
    """

    def __init__(
        self,
        voxel_size: Any,
        origin: Any = 0,
        point_range: Sequence[float] | None = None,
        coalesce_mode: CoalesceMode = "average",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_coalesce_mode(coalesce_mode)
        self.voxel_size = tuple(as_vector("voxel_size", voxel_size, positive=True).tolist())
        self.origin = tuple(as_vector("origin", origin).tolist())
        self.coalesce_mode = coalesce_mode
        self.point_range = self.spatial_shape = None
        if point_range is not None:
            low, self.spatial_shape = range_box(point_range, voxel_size)
            if any(self.origin) and self.origin != tuple(low):
                raise ValueError(f"origin must be left out, since point_range sets it to {low}")
            self.point_range = tuple(np.asarray(point_range, np.float64).ravel().tolist())

    def call(self, inputs: Any) -> SparseTensor:
        points, features, lengths = self._arguments(inputs)
        if self.point_range is None:
            found = quantize_points(points, make_frame(self.voxel_size, self.origin), lengths)
        else:
            found = quantize_in_range(points, self.voxel_size, self.point_range, lengths)
        # Features often hold positions, so they are rounded to 16 bits only once they are merged.
        values, grid = voxelize_quantized(features, found, self.coalesce_mode)
        return on_grid(tf.cast(values, self.compute_dtype), grid)

    def compute_output_spec(self, inputs: Any) -> SparseTensor:
        points, features, _ = self._arguments(inputs)
        row_axes = len(points.shape) - 1
        # Flat features may go with a batch of points.
        if len(features.shape) == row_axes == 2 and features.shape[1] not in (
            None,
            points.shape[1],
        ):
            row_axes = 1
        channels = tuple(features.shape[row_axes:]) or 1
        return sparse_output(channels, self.compute_dtype, self.spatial_shape)

    def _arguments(self, inputs: Any) -> tuple[Any, Any, Any]:
        inputs = restored_points(inputs)
        if isinstance(inputs, PointTensor):
            return inputs.indices, inputs.values, None
        return _unpacked(inputs, "Voxelize takes [points, features]")

    def get_config(self) -> dict[str, Any]:
        names = "voxel_size", "origin", "point_range", "coalesce_mode"
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


@serializable
class Devoxelize(SparseLayer):
    """`vf.voxel_to_point` as a layer, from `[x, points]` to the features at those points.

    A padded batch comes as `[x, points, lengths]`.

    Args:
        mode: `"trilinear"`, or `"nearest"` for the voxel that holds the point.
        normalize: Whether the weights of the corners that exist are rescaled to sum to 1.
        flat: Whether the result is `[P,C]` in the order of the points, which stock layers and
            losses take, instead of having the form of the cloud.

    >>> x = vf.SparseTensor([10.0, 20.0], [[0, 0, 0], [1, 0, 0]])
    >>> vf.layers.Devoxelize("nearest")([x, tf.constant([[1.2, 0.5, 0.5]])]).numpy().tolist()
    [[20.0]]
    """

    def __init__(
        self,
        mode: Interpolation = "trilinear",
        normalize: bool = True,
        flat: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_interpolation(mode)
        self.mode, self.normalize, self.flat = mode, normalize, flat

    def call(self, inputs: Any) -> tf.Tensor | tf.RaggedTensor:
        x, points, lengths = _unpacked(inputs, "Devoxelize takes [x, points]")
        values, grid = as_sparse(x)
        clouds = as_clouds_of(points, lengths)
        x = on_grid(tf.cast(values, self.compute_dtype), grid)
        rows = read_at_points(x, clouds, self.mode, self.normalize)
        return rows if self.flat else in_form_of(clouds, rows)

    def compute_output_spec(self, inputs: Any) -> keras.KerasTensor:
        x, points, _ = _unpacked(inputs, "Devoxelize takes [x, points]")
        points = restored_points(points)
        points = points.indices if isinstance(points, PointTensor) else points
        shape = (*([None] if self.flat else points.shape[:-1]), *as_sparse(x).values.shape[1:])
        ragged = not self.flat and getattr(points, "ragged", False)
        return keras.KerasTensor(shape, self.compute_dtype, ragged=ragged)

    def get_config(self) -> dict[str, Any]:
        settings = {"mode": self.mode, "normalize": self.normalize, "flat": self.flat}
        return {**super().get_config(), **settings}
