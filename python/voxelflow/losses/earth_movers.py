from typing import Any

import tensorflow as tf

from voxelflow._clouds import Clouds
from voxelflow.layers.base import serializable
from voxelflow.losses.base import CloudLoss
from voxelflow.ops.earth_movers import as_tolerance, earth_movers_of_clouds

__all__ = ["EarthMoversDistance"]


@serializable
class EarthMoversDistance(CloudLoss):
    """`vf.earth_movers_distance(y_true, y_pred)`, averaged over samples whose target has points.

    Targets and predictions are `[B,N,3]` or ragged `[B,None,3]`, in any mix. Each target is empty,
    or has as many points as its prediction.

    Args:
        tolerance: Relative, from 1e-6 to 1e6.
        **kwargs: `name`, `reduction` and `dtype`, as for any Keras loss.

    >>> float(vf.losses.EarthMoversDistance()([[[0.0, 0, 0]]], [[[0.0, 3, 4]]]))
    5.0
    """

    def __init__(self, tolerance: float = 0.01, **kwargs: Any) -> None:
        super().__init__(**{"name": "earth_movers_distance", **kwargs})
        self.tolerance = as_tolerance(tolerance)

    def distances(self, target: Clouds, prediction: Clouds) -> tf.Tensor:
        may_be_empty = target.ragged is not None or target.rows.shape.num_elements() == 0
        if may_be_empty and not prediction.is_single:
            # An empty target is left out, so its prediction's size must not be an error.
            lengths = tf.where(target.sizes() > 0, prediction.sizes(), tf.zeros((), tf.int64))
            prediction = Clouds(
                prediction.rows if prediction.ragged is None else prediction.ragged.to_tensor(),
                lengths,
            )
        return earth_movers_of_clouds(target, prediction, self.tolerance)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "tolerance": self.tolerance}
