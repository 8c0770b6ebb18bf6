import importlib.util

import numpy as np

# The usual CUDA method: a thread a query, and the targets in tiles of shared memory.
TILED_BRUTE_FORCE = """
extern "C" __global__ void nearest(const float* queries, const float* targets, int n,
                                   float* dist, int* idx) {
  __shared__ float4 tile[256];
  const long long first = (long long)blockIdx.y * n, row = first + blockIdx.x * 256 + threadIdx.x;
  const float x = queries[3 * row], y = queries[3 * row + 1], z = queries[3 * row + 2];
  float best = 3e38f;
  int best_index = 0;
  for (int start = 0; start < n; start += 256) {
    const float* mine = targets + 3 * (first + start + threadIdx.x);
    tile[threadIdx.x] = make_float4(mine[0], mine[1], mine[2], 0);
    __syncthreads();
#pragma unroll 16
    for (int i = 0; i < 256; ++i) {
      const float dx = tile[i].x - x, dy = tile[i].y - y, dz = tile[i].z - z;
      const float distance = dx * dx + dy * dy + dz * dz;
      if (distance < best) { best = distance; best_index = start + i; }
    }
    __syncthreads();
  }
  dist[row] = best;
  idx[row] = best_index;
}
"""


def spheres(rng, batch, count):
    points = rng.normal(size=(batch, count, 3)).astype(np.float32)
    return points / np.linalg.norm(points, axis=-1, keepdims=True)


def tiled_brute_force(a, b):
    import cupy

    kernel = cupy.RawKernel(TILED_BRUTE_FORCE, "nearest")
    a, b, (batch, count, _) = cupy.asarray(a), cupy.asarray(b), a.shape
    dist, idx = cupy.empty((batch, count), np.float32), cupy.empty((batch, count), np.int32)
    return lambda: [
        kernel((count // 256, batch), (256,), (*pair, np.int32(count), dist, idx))
        for pair in ((a, b), (b, a))
    ]


def run(timer):
    rng = np.random.default_rng(0)
    for batch, count, target in ((1, 2048, 2), (32, 2048, 2), (8, 16384, 5), (1, 131072, 5)):
        a, b = (spheres(rng, timer.size(batch, 1), timer.size(count, 256)) for _ in range(2))

        def peers(torch, a=a, b=b):
            x, y = timer.tensors(a, b)

            def cdist():
                # In slices, so that the matrix fits in memory.
                for part in x.split(16384, dim=1):
                    distances = torch.cdist(part, y)
                    distances.min(2), distances.min(1)

            if timer.rehearse or not importlib.util.find_spec("cupy"):
                return {"torch.cdist": cdist}
            return {"torch.cdist": cdist, "tiled brute force": tiled_brute_force(a, b)}

        timer.row(f"Chamfer {batch} x {count}", timer.ours("NnDistance", a, b)[1], target, peers)
