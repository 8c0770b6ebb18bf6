import numpy as np

from tests.gpu_check.compare import ABSENT

OP = "VoxelflowEarthMoversMatch"


def run(compare):
    rng = np.random.default_rng(0)
    for dtype in (np.float32, np.float64):
        # The devices bid in different orders, so they agree only where one matching is good enough.
        # The last sample is so nearly the same twice that it needs capped float64 prices.
        padded, flat = (rng.normal(size=shape).astype(dtype) for shape in ((4, 36, 3), (50, 3)))
        padded[2, 0, 0] = np.nan
        padded[3, :9] *= 1e-9
        padded[3, 9] = 1e9
        flat[40:] = (
            padded[3, 9::-1] + rng.normal(size=(10, 3)) * 1e-9 * (np.arange(10) > 0)[:, None]
        )
        first = padded, np.array([36, 0, 4, 10]), ABSENT
        second = flat, ABSENT, np.array([0, 36, 36, 40, 50])
        compare(OP, *first, *second, tolerance=1e-6, ulps=2)
        compare.refused(OP, padded, ABSENT, ABSENT, *second, tolerance=0.01)

    a, b = ((rng.normal(size=(2, 100, 3)).astype(np.float32), ABSENT, ABSENT) for _ in range(2))
    (on_cpu, _), (on_gpu, idx) = (
        run(OP, *a, *b, tolerance=0.01) for run in (compare.library.cpu, compare.library.cuda)
    )
    assert (np.sort(idx) == np.arange(100)).all()
    np.testing.assert_allclose(on_gpu.sum(1), on_cpu.sum(1), rtol=0.01)
