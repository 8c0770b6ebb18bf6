import numpy as np

from tests.gpu_check.compare import ABSENT


def run(timer):
    for rows, channels, dtype in ((400_000, 96, np.float32), (400_000, 32, np.float16)):
        values = (
            np.random.default_rng(0).normal(size=(timer.size(rows, 64), channels)).astype(dtype)
        )
        (mean, variance, _), first = timer.ours("VoxelflowBatchMoments", values)
        inputs = values, np.zeros(0, np.int32), mean, variance, variance, mean, np.float32(1e-3)
        _, second = timer.ours("VoxelflowNormalize", *inputs, values, ABSENT, relu=True, groups=-1)

        def peers(torch, values=values, weights=mean):
            x, w = timer.tensors(values, weights)
            norm = torch.nn.functional.batch_norm
            return {"batch_norm": lambda: norm(x, None, None, w, w, True).add_(x).relu_()}

        name = f"Batch norm, residual and ReLU, {rows} x {channels} {dtype.__name__}"
        timer.row(name, first + second, 1, peers)
