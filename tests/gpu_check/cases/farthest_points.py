import numpy as np

from tests.gpu_check.compare import ABSENT

OP = "VoxelflowFarthestPointSample"


def run(compare):
    rng = np.random.default_rng(0)
    for dtype in (np.float32, np.float64):
        # Every point at each step, then only the tiles that change.
        for count, k in ((60, 12), (17000, 66)):
            points = np.round(rng.normal(size=(count, 3)) * 3).astype(dtype)
            points[:3, 0], points[-1] = np.nan, np.inf
            splits = np.array([0, count - 8, count - 8, count])
            compare(OP, points, ABSENT, splits, np.array([1, 0, 4]), k=k)
        padded = points[:80].reshape(2, 40, 3), np.array([40, 6]), ABSENT
        compare(OP, *padded, np.int64(5), k=8)
        compare.refused(OP, *padded, np.int64(6), k=8)
