import importlib.util

import numpy as np

from tests.gpu_check.compare import ABSENT
from tests.gpu_check.timings.nn_distance import spheres

K = 16

# The usual CUDA method: a thread a query with a sorted list, and the targets in shared memory.
TILED_BRUTE_FORCE = """
extern "C" __global__ void knn(const float* points, int n, float* dist, int* idx) {
  __shared__ float4 tile[256];
  const long long first = (long long)blockIdx.y * n, row = first + blockIdx.x * 256 + threadIdx.x;
  const float x = points[3 * row], y = points[3 * row + 1], z = points[3 * row + 2];
  float best[K];
  int best_index[K];
#pragma unroll
  for (int s = 0; s < K; ++s) { best[s] = 3e38f; best_index[s] = -1; }
  for (int start = 0; start < n; start += 256) {
    const float* mine = points + 3 * (first + start + threadIdx.x);
    tile[threadIdx.x] = make_float4(mine[0], mine[1], mine[2], 0);
    __syncthreads();
    for (int i = 0; i < 256; ++i) {
      const float dx = tile[i].x - x, dy = tile[i].y - y, dz = tile[i].z - z;
      const float distance = dx * dx + dy * dy + dz * dz;
      if (distance >= best[K - 1]) continue;
#pragma unroll
      for (int s = K - 1; s >= 0; --s) {
        if (s > 0 && distance < best[s - 1]) {
          best[s] = best[s - 1]; best_index[s] = best_index[s - 1];
        } else if (distance < best[s]) {
          best[s] = distance; best_index[s] = start + i;
        }
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int s = 0; s < K; ++s) { dist[row * K + s] = best[s]; idx[row * K + s] = best_index[s]; }
}
"""


def tiled_brute_force(points):
    import cupy

    kernel = cupy.RawKernel(TILED_BRUTE_FORCE, "knn", options=(f"-DK={K}",))
    points, (batch, count, _) = cupy.asarray(points), points.shape
    dist, idx = (cupy.empty((batch, count, K), dtype) for dtype in (np.float32, np.int32))
    return lambda: kernel((count // 256, batch), (256,), (points, np.int32(count), dist, idx))


def run(timer):
    rng = np.random.default_rng(0)
    for batch, count, target in ((1, 2048, 2), (32, 2048, 2), (8, 16384, 5), (1, 131072, 5)):
        points = spheres(rng, timer.size(batch, 1), timer.size(count, 64))

        def peers(torch, points=points):
            (x,) = timer.tensors(points)

            def cdist():
                # In slices, so that the matrix fits in memory.
                for part in x.split(16384, dim=1):
                    torch.cdist(part, x).topk(K, largest=False)

            if timer.rehearse or not importlib.util.find_spec("cupy"):
                return {"torch.cdist": cdist}
            return {"torch.cdist": cdist, "tiled brute force": tiled_brute_force(points)}

        milliseconds = timer.ours("VoxelflowKnn", *(points, ABSENT, ABSENT) * 2, k=K)[1]
        timer.row(f"kNN, k={K}, {batch} x {count}", milliseconds, target, peers)

    # These have no target; the times are for tuning.
    a, b = (
        (spheres(rng, timer.size(32, 1), timer.size(2048, 20)), ABSENT, ABSENT) for _ in range(2)
    )
    for name, (_, milliseconds) in {
        "Ball query, k=32": timer.ours(
            "VoxelflowBallQuery", *a, *b, np.float32(0.2), k=32, order="index"
        ),
        "FPS to 512": timer.ours("VoxelflowFarthestPointSample", *a, np.int64(0), k=512),
        "EMD": timer.ours("VoxelflowEarthMoversMatch", *a, *b, tolerance=0.01, unique=False),
    }.items():
        timer.row(f"{name}, 32 x 2048", milliseconds, None, lambda torch: {})
