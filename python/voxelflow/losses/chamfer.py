from typing import Any

import tensorflow as tf

from voxelflow._clouds import Clouds
from voxelflow.layers.base import serializable
from voxelflow.losses.base import CloudLoss
from voxelflow.ops.nn_distance import PointReduction, chamfer_of_clouds, check_point_reduction

__all__ = ["ChamferDistance"]


@serializable
class ChamferDistance(CloudLoss):
    """`vf.chamfer_distance(y_true, y_pred)`, averaged over the samples whose target has points.

    Targets and predictions are `[B,N,3]` or ragged `[B,None,3]`, in any mix.

    Args:
        squared: If false, uses plain distances.
        point_reduction: `"mean"` or `"sum"`, over the points of each direction.
        **kwargs: `name`, `reduction` and `dtype`, as for any Keras loss.

    >>> targets = tf.ragged.constant([[[0.0, 0, 0]], []], ragged_rank=1)
    >>> float(vf.losses.ChamferDistance()(targets, tf.ones([2, 4, 3])))
    6.0
    """

    def __init__(
        self, squared: bool = True, point_reduction: PointReduction = "mean", **kwargs: Any
    ) -> None:
        super().__init__(**{"name": "chamfer_distance", **kwargs})
        check_point_reduction(point_reduction)
        self.squared = squared
        self.point_reduction = point_reduction

    def distances(self, target: Clouds, prediction: Clouds) -> tf.Tensor:
        return chamfer_of_clouds(target, prediction, self.squared, self.point_reduction)

    def get_config(self) -> dict[str, Any]:
        own = {"squared": self.squared, "point_reduction": self.point_reduction}
        return {**super().get_config(), **own}
