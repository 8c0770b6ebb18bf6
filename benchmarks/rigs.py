"""The frustums and grids of three camera detectors. This needs NumPy alone."""

from typing import Any, NamedTuple

import numpy as np


class Setting(NamedTuple):
    batch: int
    image_size: tuple[int, int]
    feature_size: tuple[int, int]
    depths: Any
    channels: int
    side: int
    lower: tuple[float, float, float]
    cell_size: tuple[float, float, float]

    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """Random `depth`, and `img_feat` with channels last."""
        rng = np.random.default_rng(0)
        depth = rng.random((self.batch, 6, len(self.depths), *self.feature_size), np.float32)
        return depth, rng.random((self.batch, 6, *self.feature_size, self.channels), np.float32)


_HALF_METRES = np.arange(1, 60, 0.5)
SETTINGS = {
    "Lift-Splat": Setting(
        4, (128, 352), (8, 22), range(4, 45), 64, 200, (-50, -50, -10), (0.5, 0.5, 20)
    ),
    "BEVDet": Setting(
        1, (256, 704), (16, 44), _HALF_METRES, 80, 128, (-51.2, -51.2, -5), (0.8, 0.8, 8)
    ),
    "BEVFusion": Setting(
        1, (256, 704), (32, 88), _HALF_METRES, 80, 360, (-54, -54, -10), (0.3, 0.3, 20)
    ),
}
