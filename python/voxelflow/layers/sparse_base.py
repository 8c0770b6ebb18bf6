"""How sparse types pass through Keras."""

import operator
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from voxelflow._window import Extent, TripleLike
from voxelflow.layers.base import Layer, serializable
from voxelflow.ops.grid import Grid, is_real
from voxelflow.ops.kernel_map import KernelMap
from voxelflow.ops.sparse_tensor import SparseTensor, combine, concat, on_grid

__all__ = ["SparseInput"]


def SparseInput(
    channels: int,
    spatial_shape: TripleLike | None = None,
    dtype: str = "float32",
    name: str | None = None,
) -> SparseTensor:
    """`keras.Input` for a `SparseTensor`. A Sequential model needs none.

    >>> x = vf.layers.SparseInput(4, spatial_shape=(8, 8, 2))
    >>> keras.Model(x, vf.layers.ToDense()(x)).output.shape
    (None, 8, 8, 2, 4)
    """
    name = name or f"sparse_input_{keras.backend.get_uid('sparse_input')}"
    spec = SparseTensor.spec(channels, spatial_shape, dtype)
    values, *grid = (
        keras.Input(batch_shape=tuple(leaf.shape), dtype=leaf.dtype.name, name=f"{name}_{field}")
        for field, leaf in zip(("values", *Grid._fields), tf.nest.flatten(spec), strict=True)
    )
    return on_grid(values, Grid(*grid))


def grid_output(spatial_shape: Extent | None) -> Grid:
    """A Grid of new Keras tensors, for `compute_output_spec`."""
    specs = Grid.spec_of_extent(spatial_shape)
    return Grid(*(keras.KerasTensor(tuple(spec.shape), spec.dtype.name) for spec in specs))


def sparse_output(channels: Any, dtype: str, spatial_shape: Extent | None) -> SparseTensor:
    """A SparseTensor of new Keras tensors. `channels` is a size, or a tuple of them."""
    sizes = tuple(channels) if isinstance(channels, Sequence) else (channels,)
    return on_grid(keras.KerasTensor((None, *sizes), dtype), grid_output(spatial_shape))


def restored(structure: Any) -> Any:
    """Rebuilds the sparse types in a nest. Keras stores them as plain tuples."""
    if isinstance(structure, (SparseTensor, Grid, KernelMap)):
        return structure
    if isinstance(structure, dict):
        return {key: restored(item) for key, item in structure.items()}
    if not isinstance(structure, (tuple, list)):
        return structure
    items = [restored(item) for item in structure]
    kinds = [type(item) if isinstance(item, tuple) else None for item in items]
    if kinds == [None] * len(Grid._fields) and is_real(Grid(*items)):
        return Grid(*items)
    # A user's own [values, grid] list is two inputs.
    if kinds == [None, Grid] and isinstance(structure, tuple):
        return on_grid(*items)
    if kinds == [None, None, None, Grid, Grid, None]:
        return KernelMap(*items)
    if hasattr(structure, "_fields"):
        return structure
    return tuple(items) if isinstance(structure, tuple) else items


class SparseLayer(Layer):
    """A layer that takes or gives sparse types.

    Its methods always see `SparseTensor`, `Grid` and `KernelMap`, never plain tuples; but `build`
    sees shapes, where `shape[0]` is that of the values. Without a `compute_output_spec` of its own,
    Keras traces `call`; `sparse_output` is quicker.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*map(restored, args), **restored(kwargs))


@serializable
class SparseOperator(SparseLayer):
    """What `x + y`, its kin and `vf.concat` put into a Functional model."""

    def __init__(self, operation: str, constants: Sequence[Any], **kwargs: Any) -> None:
        """`constants` has one entry an operand: its value, or None if it is an input."""
        super().__init__(**kwargs)
        if operation not in ("add", "sub", "mul", "truediv", "concat"):
            raise ValueError(f"operation must be arithmetic or 'concat', got {operation!r}")
        self.operation, self.constants = operation, list(constants)

    @classmethod
    def apply(cls, operation: str, operands: Sequence[Any]) -> Any:
        is_input = [isinstance(x, (SparseTensor, keras.KerasTensor)) for x in operands]
        pairs = list(zip(operands, is_input, strict=True))
        constants = [
            None if given else keras.ops.convert_to_numpy(x).tolist() for x, given in pairs
        ]
        return cls(operation, constants)([x for x, given in pairs if given])

    def call(self, inputs: Sequence[Any]) -> SparseTensor:
        given = iter(inputs)
        operands = [next(given) if value is None else value for value in self.constants]
        sparse = [x for x in operands if isinstance(x, SparseTensor)]
        if len({x.values.dtype for x in sparse}) > 1:
            operands = [x.with_values(tf.cast(x.values, self.compute_dtype)) for x in sparse]
        if self.operation == "concat":
            return concat(operands)
        return combine(getattr(operator, self.operation), *operands)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "operation": self.operation, "constants": self.constants}
