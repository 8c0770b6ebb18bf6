import importlib.util

import numpy as np

SORTED = np.zeros(0, np.uint32)
WINDOW = {"kernel_size": [3] * 3, "stride": [1] * 3, "padding": [1] * 3, "dilation": [1] * 3}


def terrain(rng, side):
    """Sorted voxels on a rolling surface with gaps, about 5 to a 3x3x3 window, as in a scan."""
    x, y = np.nonzero(rng.random((side, side)) < 0.5)
    z = 20 + 8 * np.sin(x / 17) + 8 * np.cos(y / 11) + rng.random(len(x))
    return np.stack([0 * x, x, y, z], axis=1).astype(np.int32)


def spconv_triton(torch, x, kernel, indices, grad):
    """A new tensor has no maps, so each call builds its own."""
    import spconv_triton.pytorch as spconv

    layer = spconv.SubMConv3d(*kernel.shape[3:], 3, bias=False).to(x.device, x.dtype)
    layer.train(grad is not None)
    extent = (indices[:, 1:].amax(0) + 1).tolist()

    def run():
        with torch.set_grad_enabled(grad is not None):
            y = layer(spconv.SparseConvTensor(x.detach().requires_grad_(), indices, extent, 1))
        if grad is not None:
            y.features.backward(grad)

    return run


def gather_multiply_add(torch, x, kernel, pairs, grad):
    """It is given the map."""
    weights = kernel.flatten(0, 2).to(x.dtype)

    def run():
        y, grad_x = torch.zeros_like(x), None if grad is None else torch.zeros_like(x)
        for weight, (inputs, outputs) in zip(weights, pairs, strict=True):
            rows = x.index_select(0, inputs)
            y.index_add_(0, outputs, rows @ weight)
            if grad is not None:
                upstream = grad.index_select(0, outputs)
                grad_x.index_add_(0, inputs, upstream @ weight.T)
                torch.mm(rows.T, upstream)

    return run


def time_layer(timer, rng, indices, operands, map_ms, dtype, channels):
    x = rng.normal(size=(len(indices), channels)).astype(dtype)
    kernel = rng.normal(0, 0.1, (3, 3, 3, channels, channels)).astype(np.float32)
    # The peers leave TF32 off too.
    plain, options = (
        (np.zeros(0, np.float32), np.zeros(0, dtype)),
        {"allow_tf32": False, "trusted": True},
    )
    forward = x, kernel, *plain, indices, *operands
    forward_ms = map_ms + timer.ours("VoxelflowSparseConv", *forward, relu=False, **options)[1]
    backward_ms = sum(
        timer.ours(f"VoxelflowSparseConv{factor}Grad", x, kernel, x, *operands, **options)[1]
        for factor in ("Input", "Kernel")
    )
    for train in (False, True):

        def peers(torch, train=train):
            values, weights, rows = timer.tensors(x, kernel, indices)
            grad = values if train else None
            ranks = np.split(np.int64(operands[1:3]), operands[0][1:-1], axis=1)
            pairs = [timer.tensors(*both) for both in ranks]
            found = {
                "gather, mm, index_add_": gather_multiply_add(torch, values, weights, pairs, grad)
            }
            if not timer.rehearse and importlib.util.find_spec("spconv_triton"):
                found["spconv-triton"] = spconv_triton(torch, values, weights, rows, grad)
            return found

        name = f"Submanifold with its map, C={channels}, {np.dtype(dtype)}" + ", training" * train
        timer.row(name, forward_ms + train * backward_ms, 2, peers)


def run(timer):
    rng = np.random.default_rng(0)
    indices = terrain(rng, timer.size(450, 8))
    pairs, map_ms = timer.ours("VoxelflowKernelMap", indices, SORTED, indices, SORTED, **WINDOW)
    for dtype in (np.float16, np.float32):
        for channels in timer.size((16, 32, 64, 128, 256), (16,)):
            time_layer(timer, rng, indices, (*pairs, SORTED, SORTED), map_ms, dtype, channels)
