import functools

import numpy as np

from tests.standalone.library import BFLOAT16, cast

ASCENDING = np.zeros(0, np.uint32)


def run(compare):
    rng = np.random.default_rng(0)
    short = rng.integers(-1, 20, 70).astype(np.int32)
    long = rng.permutation(np.repeat([0, 2, 3], [3, 800, 520])).astype(np.uint32)
    order = rng.permutation(70).astype(np.uint32)
    compare("VoxelflowSegmentPlan", short, order, np.int64(21), first_only=True)
    compare.refused("VoxelflowSegmentPlan", short, ASCENDING, np.int64(5))
    plans = [
        compare("VoxelflowSegmentPlan", short, order, np.int64(21), first_only=False),
        compare("VoxelflowSegmentPlan", long, ASCENDING, np.int64(4), first_only=False),
        compare("VoxelflowSegmentPlan", short[:0], ASCENDING, np.int64(2), first_only=False),
        # Row 1 is in two segments.
        [np.uint32(part) for part in ([0, 2, 4], [0, 1, 1, 2], [0, 1, 3, 4], [0, 0, 1, 1])],
    ]
    for dtype in (np.float32, np.float64, BFLOAT16, np.float16):
        for channels in (3, 24, 72):

            def features(rows, channels=channels, dtype=dtype):
                return cast(np.round(rng.normal(size=(rows, channels)) * 4) / 4, dtype)

            for plan, rows in zip(plans, (70, len(long), 0, 3), strict=True):
                if channels < 72 or rows < 100:
                    check_pooling(compare, plan, features(rows), features(len(plan[0]) - 1))
            check_weights(compare, rng, features(11), features(40))

    splits, rows, *transposed = plans[0]
    values = np.ones((70, 2), np.float32)
    for plan in ((splits[::-1].copy(), rows), (splits, rows + 1)):
        compare.refused(
            "VoxelflowMaxPool", values, *plan, *transposed, empty_value_bits=0, trusted=False
        )


def check_pooling(compare, plan, per_row, per_segment):
    compare("VoxelflowMaxPoolGradGrad", per_row, *plan, per_row[::-1].copy())
    compare = functools.partial(compare, trusted=per_row.dtype != np.float64)
    for divisor in ("window", "active"):
        compare("VoxelflowAvgPool", per_row, *plan, window=[2, 3], divisor=divisor)
        compare("VoxelflowRefine", per_segment, *plan, window=[2, 3], divisor=divisor, ulps=2)
    compare("VoxelflowMaxPool", per_row, *plan, empty_value_bits=int(np.float64(-2).view(np.int64)))
    compare("VoxelflowMaxPoolGrad", per_row, *plan, per_segment)


def check_weights(compare, rng, per_row, per_segment):
    rows = rng.integers(-1, len(per_row), (len(per_segment), 8)).astype(np.uint32)
    is_double = per_row.dtype == np.float64
    weights = rng.normal(size=rows.shape).astype(np.float64 if is_double else np.float32)
    compare = functools.partial(compare, trusted=not is_double)
    compare("VoxelflowWeightedSum", per_row, rows, weights, ulps=4)
    compare("VoxelflowWeightedSumTranspose", per_segment, rows, weights, per_row, ulps=8)
    compare("VoxelflowPairDot", per_segment, per_row, rows, W=2 if is_double else 1)
