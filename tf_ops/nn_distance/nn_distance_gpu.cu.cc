#include "tf_ops/clouds/for_each_row.h"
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
    return other_distance < distance || (other_distance == distance && other_index < index);
  }

  __device__ void Offer(T other_distance, int32_t other_index) {
    if (Wants(other_distance, other_index)) *this = {other_distance, other_index};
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

// One thread a row of `own`. `sources` lists the other side's rows, sorted by `neighbors`, the row
// of `own` that each one matched.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    SumPullsKernel(GradientSide<T> own, GradientSide<T> other, const uint32_t* neighbors,
                   const int32_t* sources) {
  const int64_t row = GlobalThreadIndex();
  const int lane = threadIdx.x % kWarpSize;
  Point<T> sum = {};
  int64_t begin = 0, end = 0;
  if (row < own.clouds.rows) {
    const int64_t sample = own.clouds.SampleOf(row);
    if (row < own.clouds.begin(sample) + own.clouds.size(sample) && own.idx[row] >= 0) {
      sum = own.Pull(row, other.clouds.points[other.clouds.begin(sample) + own.idx[row]]);
    }
    begin = FirstWhere(other.clouds.rows, [&](int64_t i) { return neighbors[i] >= row; });
    end = FirstWhere(other.clouds.rows, [&](int64_t i) { return neighbors[i] > row; });
  }
  const bool crowded = end - begin > kWarpSize;
  for (int64_t i = begin; i < end && !crowded; ++i) {
    sum = sum - other.Pull(sources[i], own.clouds.points[row]);
  }
  // An untrained network's output leaves a few points with most of the pulls: the warp helps them.
  for (unsigned rest = __ballot_sync(kWholeWarp, crowded); rest != 0; rest &= rest - 1) {
    const int owner = __ffs(rest) - 1;
    const Point<T> point = own.clouds.points[row - lane + owner];
    const int64_t stop = __shfl_sync(kWholeWarp, end, owner);
    Point<T> part = {};
    for (int64_t i = __shfl_sync(kWholeWarp, begin, owner) + lane; i < stop; i += kWarpSize) {
      part = part + other.Pull(sources[i], point);
    }
    part = {WarpSum(part.x), WarpSum(part.y), WarpSum(part.z)};
    if (lane == owner) sum = sum - part;
  }
  if (row < own.clouds.rows) own.grad_xyz[row] = sum;
}

template <typename T>
void SumPullsOnSide(CudaExecutor& executor, const GradientSide<T> own,
                    const GradientSide<T> other) {
  const int64_t count = other.clouds.rows;
  const auto key_memory = executor.Allocate<uint32_t>(2 * count);
  const auto sources = executor.Allocate<int32_t>(count);
  uint32_t* const keys = key_memory.get();
  ForEachRow(executor, other.clouds,
             [=] VF_HOST_DEVICE(int64_t sample, int64_t row, bool is_padding) {
               const bool matched = !is_padding && other.idx[row] >= 0;
               keys[row] = matched ? own.clouds.begin(sample) + other.idx[row] : own.clouds.rows;
             });
  executor.Sort(keys, count, BitsFor(own.clouds.rows), keys + count, sources.get());
  Launch(executor, SumPullsKernel<T>, CeilDiv(own.clouds.rows, kThreads), kThreads, own, other,
         keys + count, sources.get());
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

template <typename T>
void SumPulls(CudaExecutor& executor, const GradientSide<T>& a, const GradientSide<T>& b) {
  SumPullsOnSide(executor, a, b);
  SumPullsOnSide(executor, b, a);
}

template void FindNearest(CudaExecutor&, const NearestSide<float>&, const NearestSide<float>&);
template void FindNearest(CudaExecutor&, const NearestSide<double>&, const NearestSide<double>&);
template void SumPulls(CudaExecutor&, const GradientSide<float>&, const GradientSide<float>&);
template void SumPulls(CudaExecutor&, const GradientSide<double>&, const GradientSide<double>&);

}  // namespace voxelflow
