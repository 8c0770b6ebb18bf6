import numpy as np

SORTED = np.zeros(0, np.uint32)
CHANNELS = 64


def run(timer):
    rng = np.random.default_rng(0)
    for size in (90_000, 1_500_000):
        fine = timer.size(size, 60)
        # As in a LiDAR scan: three voxels to two parents, each near its siblings.
        sorted_parents = np.sort(rng.integers(0, fine, fine))
        nearby = np.argsort(np.arange(fine) + rng.integers(0, 200, fine))
        parents = np.unique(sorted_parents, return_inverse=True)[1][nearby]
        time_one_size(timer, rng, f"{size:,} voxels, C={CHANNELS}", parents.astype(np.int64))


def time_one_size(timer, rng, label, parents):
    coarse = parents.max() + 1
    inputs = parents.astype(np.int32), SORTED, np.int64(coarse)
    plan = timer.ours("VoxelflowSegmentPlan", *inputs, first_only=False)[0]
    x, y = (rng.standard_normal((rows, CHANNELS), np.float32) for rows in (len(parents), coarse))
    divisor = {"window": [2, 2, 2], "divisor": "window"}

    def peer(name):
        def peers(torch):
            values, pooled, index = timer.tensors(x, y, parents)
            wide = index[:, None].expand(-1, CHANNELS)
            functions = {
                "scatter_reduce_": lambda: torch.empty_like(pooled).scatter_reduce_(
                    0, wide, values, "amax", include_self=False
                ),
                "index_add_": lambda: torch.zeros_like(pooled).index_add_(
                    0, index, values, alpha=0.125
                ),
                "index_select": lambda: pooled.index_select(0, index),
            }
            return {name: functions[name]}

        return peers

    def copy(torch):
        source = torch.ones((x.size + y.size) // 2, device=timer.device)
        return {"a copy of as many bytes": source.clone}

    for title, op, values, attributes, name in (
        ("Max pool", "VoxelflowMaxPool", x, {"empty_value_bits": 0}, "scatter_reduce_"),
        ("Average pool", "VoxelflowAvgPool", x, divisor, "index_add_"),
        ("Refine", "VoxelflowRefine", y, {**divisor, "window": []}, "index_select"),
    ):
        milliseconds = timer.ours(op, values, *plan, **attributes, trusted=True)[1]
        timer.row(f"{title}, {label}", milliseconds, 2, peer(name))
        timer.row(f"{title}, {label}, against the bandwidth", milliseconds, 0.7, copy)
