"""The sparse backbone of LiDAR detectors."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from voxelflow._frame import bounds_marker
from voxelflow._window import as_triple
from voxelflow.layers.base import serializable
from voxelflow.layers.convolution import SparseConv3D
from voxelflow.layers.sparse_dense import ToBev
from voxelflow.layers.voxelize import Voxelize
from voxelflow.models.base import CloudModel
from voxelflow.models.blocks import Stage, Units, build_stages, stage_depths
from voxelflow.models.inputs import feature_channels
from voxelflow.ops.sparse_tensor import SparseTensor, as_sparse, on_grid


@serializable
class SecondBackbone(CloudModel):
    """The sparse encoder of SECOND (Yan et al., 2018), which gives a map `[B,Y,X,Z*C]`.

    With `voxel_size` and `point_range` it takes `(points, features)`, as `MinkUNet` does. Without
    them it takes a `SparseTensor` that has a `spatial_shape`.

    Each stage after the first halves the resolution with a 3x3x3 convolution, and a last 1x1x3
    convolution halves the height. As in the usual checkpoints, the grid gets one more cell in
    height, and the last two of these convolutions do not pad it (unless it is too low for that).
    So 1408 x 1600 x 40 voxels give `[B,200,176,256]`.

    Args:
        voxel_size: A number or three.
        point_range: `(x0,y0,z0,x1,y1,z1)`; points outside it are left out.
        widths: The channels of each stage.
        depths: The submanifold convolutions in a stage: an int, or one for each stage.
        out_channels: `C`, the channels of each height of the map.
        momentum: That of batch normalisation. So are `epsilon` and `synchronized`.

    >>> model = vf.models.SecondBackbone((0.05, 0.05, 0.1), point_range=(0, -4, -3, 6.4, 4, 1))
    >>> model((tf.random.normal([2, 100, 3]), tf.ones([2, 100, 4]))).shape
    TensorShape([2, 20, 16, 256])
    """

    def __init__(
        self,
        voxel_size: Any = None,
        point_range: Sequence[float] | None = None,
        widths: Sequence[int] = (16, 32, 64, 64),
        depths: int | Sequence[int] = 2,
        out_channels: int = 128,
        momentum: float = 0.9,
        epsilon: float = 1e-3,
        synchronized: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if (voxel_size is None) != (point_range is None):
            raise ValueError(
                "voxel_size and point_range must both be given, for points, or neither, for a "
                f"SparseTensor; got {voxel_size} and {point_range}"
            )
        if not len(widths):
            raise ValueError("widths must hold at least one stage's, got none")
        self.widths, self.out_channels = tuple(map(int, widths)), int(out_channels)
        self.depths = stage_depths(depths, len(widths), minimum=1)
        self.momentum, self.epsilon, self.synchronized = momentum, epsilon, synchronized
        self.voxelize = None
        if voxel_size is not None:
            options = {"dtype": self.dtype_policy, "name": "voxelize"}
            self.voxelize = Voxelize(voxel_size, point_range=point_range, **options)

    def build(self, input_shape: Any) -> None:
        extent: Any
        if self.voxelize is not None:
            self.channels, extent = feature_channels(input_shape), self.voxelize.spatial_shape
        else:
            self.channels, extent = _sparse_sizes(input_shape)
        self.spatial_shape = as_triple("spatial_shape", extent)
        x, y, z = self.spatial_shape
        self.extent = extent = x, y, z + 1
        units = Units(self.dtype_policy, self.momentum, self.epsilon, self.synchronized)

        def down(filters: int, across: int, pads_height: bool) -> Any:
            nonlocal extent
            pad, step = across // 2, across // 2 + 1
            geometry: dict[str, Any] = {
                "strides": (step, step, 2),
                "padding": (pad, pad, int(pads_height or extent[2] < 3)),
            }
            unit = units.make("down", filters, (across, across, 3), SparseConv3D, **geometry)
            extent = unit.conv._output_extent(extent)
            return unit

        self.stages = []
        for level, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True), 1):
            steps = [] if level == 1 else [down(width, 3, pads_height=level < len(self.widths))]
            steps += [units.make(f"unit{index + 1}", width) for index in range(depth)]
            self.stages.append(Stage(f"stage{level}", steps))
        self.stages.append(Stage("output", [down(self.out_channels, 1, pads_height=False)]))
        for stage in self.stages:
            stage.trainable = self.trainable
        build_stages(self.stages, self.channels)
        self.to_bev = ToBev(dtype=self.dtype_policy, name="to_bev")
        self.map_shape = extent[1], extent[0], extent[2] * self.out_channels

    def call(self, inputs: Any, training: bool | None = None) -> tf.Tensor:
        values, grid = as_sparse(inputs) if self.voxelize is None else self.voxelize(inputs)
        if not grid.bounds.shape.is_compatible_with([0, *self.spatial_shape]):
            raise ValueError(
                f"x must have the spatial_shape {self.spatial_shape} that the model was built for, "
                f"got {grid.spatial_shape}"
            )
        x = on_grid(values, grid._replace(bounds=bounds_marker(self.extent)))
        for stage in self.stages:
            x = stage(x, training=training)
        return self.to_bev(x)

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> keras.KerasTensor:
        return keras.KerasTensor((None, *self.map_shape), self.compute_dtype)

    def _serving_function(self, input_signature: Any) -> Any:
        if input_signature is None and self.voxelize is None:
            spec = SparseTensor.spec(self.channels, self.spatial_shape, self.variable_dtype)
            input_signature = [spec]
        return super()._serving_function(input_signature)

    def get_config(self) -> dict[str, Any]:
        names = "widths", "depths", "out_channels", "momentum", "epsilon", "synchronized"
        frame = {name: getattr(self.voxelize, name, None) for name in ("voxel_size", "point_range")}
        return {**super().get_config(), **frame, **{name: getattr(self, name) for name in names}}


def _sparse_sizes(input_shape: Any) -> tuple[int, Sequence[int]]:
    """The channels and the extent, from the shapes of a SparseTensor."""
    try:
        (_, channels), (*_, (_, x, y, z)) = input_shape
        return int(channels), (int(x), int(y), int(z))
    except (TypeError, ValueError):
        raise ValueError(
            "without voxel_size and point_range, the input must be a vf.SparseTensor with a known "
            f"channel count and spatial_shape; got shapes {input_shape}"
        ) from None
