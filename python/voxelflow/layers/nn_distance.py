from typing import Any

import keras

from voxelflow.layers.base import Layer, serializable
from voxelflow.ops.nn_distance import nn_distance

__all__ = ["NnDistance"]


@serializable
class NnDistance(Layer):
    """`vf.nn_distance` as a layer, from `[xyz1, xyz2]` to `(dist1, idx1, dist2, idx2)`.

    It also takes `[xyz1, xyz2, lengths1, lengths2]`, or the function's own arguments.

    >>> a, b = keras.Input((None, 3)), keras.Input((128, 3))
    >>> [output.shape for output in vf.layers.NnDistance()([a, b])]
    [(None, None), (None, None), (None, 128), (None, 128)]
    """

    def call(
        self, xyz1: Any, xyz2: Any = None, lengths1: Any = None, lengths2: Any = None
    ) -> tuple[Any, ...]:
        return tuple(nn_distance(*_arguments(xyz1, xyz2, lengths1, lengths2)))

    def compute_output_spec(
        self, xyz1: Any, xyz2: Any = None, lengths1: Any = None, lengths2: Any = None
    ) -> tuple[keras.KerasTensor, ...]:
        clouds = _arguments(xyz1, xyz2, lengths1, lengths2)[:2]
        dtype = "float32" if all(cloud.dtype == "float32" for cloud in clouds) else "float64"
        return tuple(
            keras.KerasTensor(
                cloud.shape[:-1], output_dtype, ragged=getattr(cloud, "ragged", False)
            )
            for cloud in clouds
            for output_dtype in (dtype, "int32")
        )


def _arguments(xyz1: Any, xyz2: Any, *lengths: Any) -> tuple[Any, ...]:
    if xyz2 is not None:
        return xyz1, xyz2, *lengths
    if not isinstance(xyz1, (list, tuple)) or len(xyz1) not in (2, 4):
        raise ValueError("NnDistance takes [xyz1, xyz2] or [xyz1, xyz2, lengths1, lengths2]")
    return (*xyz1, *lengths)[:4]
