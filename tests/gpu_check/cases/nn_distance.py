import numpy as np

from tests.gpu_check.compare import ABSENT


def run(compare):
    rng = np.random.default_rng(0)
    for dtype in (np.float32, np.float64):

        def cloud(*shape, dtype=dtype):
            return rng.normal(size=(*shape, 3)).astype(dtype)

        a, b = cloud(3, 70), cloud(3, 300)
        dist1, idx1, dist2, idx2 = compare("NnDistance", a, b)
        compare("NnDistanceGrad", a, b, dist1, idx1, dist2, idx2, ulps=16)
        compare.refused("NnDistanceGrad", a, b, dist1, idx1 + 300, dist2, idx2)
        compare.refused("VoxelflowNnDistance", a, np.array([1, 71, 2]), ABSENT, b, ABSENT, ABSENT)

        # Brute force, then pruning; both with ties, points that are not finite, and a tight blob.
        for width in (100, 14000):
            padded, flat = np.round(cloud(3, width) * 8), np.round(cloud(2 * width) * 4)
            padded[0, :5, 1], flat[3] = np.nan, np.inf
            flat[width:] *= 1e-3
            first = padded, np.array([width // 3, 33, width // 2]), ABSENT
            second = flat, ABSENT, np.array([0, width, width, 2 * width])
            check_all_orders(compare, first, second)
        check_all_orders(compare, (cloud(2, 0), ABSENT, ABSENT), (cloud(2, 5), ABSENT, ABSENT))


def check_all_orders(compare, first, second):
    dist1, idx1, dist2, idx2 = compare("VoxelflowNnDistance", *first, *second)
    clouds = (*first, *second)
    compare("VoxelflowNnDistanceGrad", *clouds, dist1, idx1, dist2, idx2, ulps=256)
    compare("VoxelflowNnDistanceGradGrad", *clouds, -first[0], idx1, second[0], idx2)
    for values, (_, *layout) in ((dist1, first), (dist2, second)):
        values = np.nan_to_num(values, posinf=0)
        for roots in (False, True):
            (sums,) = compare("VoxelflowCloudSum", values, *layout, mean=True, roots=roots, ulps=64)
            compare("VoxelflowCloudSumGrad", values, *layout, sums, mean=True, roots=roots)
