#include "tf_ops/nn_distance/nn_distance.h"
#include "tf_ops/search/tile_search.h"

namespace voxelflow {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;

template <typename T>
struct Nearest {
  T distance;
  int32_t index;

  __device__ static Nearest None() { return {kInfinity<T>, kNoIndex}; }

  __device__ T Reach() const { return distance; }

  __device__ bool Wants(T other_distance, int32_t other_index) const {
    return Ranked<T>{other_distance, other_index} < Ranked<T>{distance, index};
  }

  __device__ void Offer(T other_distance, int32_t other_index) {
    if (Wants(other_distance, other_index)) *this = {other_distance, other_index};
  }

  __device__ void Scan(const IndexedPoint<T>* points, int count, Point<T> query) {
#pragma unroll 4
    for (int i = 0; i < count; ++i) {
      const IndexedPoint<T> target = points[i];
      Offer(SquaredNorm(query - target.point), target.index);
    }
  }

  __device__ void WriteTo(const NearestSide<T>& side, int64_t row, bool is_padding) const {
    if (is_padding || index == kNoIndex) {
      side.SetUnmatched(row, is_padding);
    } else {
      side.Set(row, distance, index);
    }
  }
};

// A block has only 32 queries, and its warps share out the targets, so that a single cloud of a
// few thousand points makes enough blocks to fill the card.
template <typename T>
__device__ void BruteForceTile(const NearestSide<T>& side, const Clouds<T>& targets, int64_t tile) {
  __shared__ IndexedPoint<T> staged[kThreads];
  __shared__ Nearest<T> of_warp[kWarps][kWarpSize];
  const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
  const Tiling tiling = {side.clouds};
  const int64_t sample = tiling.SampleOf(tile);
  const int64_t first = (tile - tiling.first(sample)) * kWarpSize;
  const int64_t row = side.clouds.begin(sample) + first + lane;
  const bool is_padding = first + lane >= side.clouds.size(sample);
  const Point<T> nowhere = {kNan<T>, kNan<T>, kNan<T>};
  const Point<T> query =
      IndexedPoint<T>::Of(is_padding ? nowhere : side.clouds.points[row], 0).point;
  const Point<T>* const points = targets.points + targets.begin(sample);
  const int64_t count = first < side.clouds.size(sample) ? targets.size(sample) : 0;

  // Going down the indices, `<=` keeps the lowest of equals.
  Nearest<T> nearest = Nearest<T>::None();
  for (int64_t chunk = CeilDiv(count, kThreads) - 1; chunk >= 0; --chunk) {
    const int64_t target = chunk * kThreads + threadIdx.x;
    staged[threadIdx.x] = IndexedPoint<T>::Of(target < count ? points[target] : nowhere, target);
    __syncwarp();
#pragma unroll
    for (int i = kWarpSize - 1; i >= 0; --i) {
      const IndexedPoint<T> candidate = staged[warp * kWarpSize + i];
      const T distance = SquaredNorm(query - candidate.point);
      if (distance <= nearest.distance) nearest = {distance, candidate.index};
    }
    __syncwarp();
  }

  of_warp[warp][lane] = nearest;
  __syncthreads();
  if (warp > 0 || row >= side.clouds.begin(sample + 1)) return;
  for (int other = 1; other < kWarps; ++other) {
    nearest.Offer(of_warp[other][lane].distance, of_warp[other][lane].index);
  }
  nearest.WriteTo(side, row, is_padding);
}

template <typename T>
__global__ void __launch_bounds__(kThreads) BruteForceKernel(NearestSide<T> a, NearestSide<T> b) {
  const int64_t tiles_of_a = Tiling{a.clouds}.total();
  const bool from_a = blockIdx.x < tiles_of_a;
  const NearestSide<T> side = from_a ? a : b;
  const Clouds<T> targets = from_a ? b.clouds : a.clouds;
  BruteForceTile(side, targets, from_a ? blockIdx.x : blockIdx.x - tiles_of_a);
}

// One warp a tile of sorted queries.
template <typename T>
__global__ void __launch_bounds__(kThreads, 2)
    PrunedKernel(NearestSide<T> side, TileView<T> queries, TileView<T> targets) {
  const Tiling tiling = {queries.layout};
  const int64_t tile = GlobalThreadIndex() / kWarpSize;
  if (tile >= tiling.total()) return;
  const int64_t sample = tiling.SampleOf(tile), begin = queries.layout.begin(sample);
  const int64_t rank = (tile - tiling.first(sample)) * kWarpSize + threadIdx.x % kWarpSize;
  const bool is_padding = rank >= queries.layout.size(sample);
  IndexedPoint<T> query = {{kNan<T>, kNan<T>, kNan<T>}, static_cast<int32_t>(rank)};
  if (!is_padding) query = queries.points[begin + rank];

  Nearest<T> nearest = Nearest<T>::None();
  TileSearch<T, Nearest<T>>(targets, sample, query.point, queries.boxes[0][tile].box, nearest)
      .Run();
  if (begin + rank < queries.layout.begin(sample + 1)) {
    nearest.WriteTo(side, begin + query.index, is_padding);
  }
}

}  // namespace

template <typename T>
void FindNearest(CudaExecutor& executor, const NearestSide<T>& a, const NearestSide<T>& b) {
  if (!WorthIndexing(a.clouds, b.clouds)) {
    const int64_t tiles = Tiling{a.clouds}.total() + Tiling{b.clouds}.total();
    Launch(executor, BruteForceKernel<T>, tiles, kThreads, a, b);
    return;
  }
  const auto of_a = TileIndex<T>::Build(executor, a.clouds);
  const auto of_b = TileIndex<T>::Build(executor, b.clouds);
  Launch(executor, PrunedKernel<T>, CeilDiv(Tiling{a.clouds}.total(), kWarps), kThreads, a,
         of_a.view, of_b.view);
  Launch(executor, PrunedKernel<T>, CeilDiv(Tiling{b.clouds}.total(), kWarps), kThreads, b,
         of_b.view, of_a.view);
}

template void FindNearest(CudaExecutor&, const NearestSide<float>&, const NearestSide<float>&);
template void FindNearest(CudaExecutor&, const NearestSide<double>&, const NearestSide<double>&);

}  // namespace voxelflow
