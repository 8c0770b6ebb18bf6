#include "tf_ops/farthest_points/farthest_points.h"
#include "tf_ops/search/tile_search.h"

namespace voxelflow {
namespace {

constexpr int kThreads = 512;
constexpr int kWarps = kThreads / kWarpSize;

template <typename T>
__device__ Ranked<T> Nobody() {
  return {kTaken<T>, kNoIndex};
}

template <typename T>
__device__ T FirstKey(Point<T> point) {
  return IsFinite(point) ? -kInfinity<T> : kTaken<T>;
}

// Updates the key of `own` for the taking of `taken`, and returns its place in the order.
template <typename T>
__device__ Ranked<T> Update(IndexedPoint<T> own, IndexedPoint<T> taken, T& key) {
  // Larger ignores a second argument of NaN.
  const T updated =
      own.index == taken.index ? kTaken<T> : Larger(key, -SquaredNorm(taken.point - own.point));
  key = updated;
  return updated == kTaken<T> ? Nobody<T>() : Ranked<T>{updated, own.index};
}

// Each thread owns every 512th point.
template <typename T>
struct EveryPoint {
  const Point<T>* points;
  T* keys;
  int64_t size;

  __device__ Ranked<T> Begin() const {
    Ranked<T> first = Nobody<T>();
    for (int64_t i = threadIdx.x; i < size; i += kThreads) {
      keys[i] = FirstKey(points[i]);
      if (IsFinite(points[i])) first = Smaller(first, {keys[i], static_cast<int32_t>(i)});
    }
    return first;
  }

  __device__ Ranked<T> Take(IndexedPoint<T> taken) const {
    Ranked<T> first = Nobody<T>();
    for (int64_t i = threadIdx.x; i < size; i += kThreads) {
      first = Smaller(first, Update({points[i], static_cast<int32_t>(i)}, taken, keys[i]));
    }
    return first;
  }
};

// Each thread watches every 512th tile, and its warp updates those that change, a point a lane.
// Neighbouring tiles change together, so they belong to different warps.
template <typename T>
struct ChangingTiles {
  const IndexedPoint<T>* points;
  T* keys;
  int64_t size;
  const TileBox<T>* boxes;
  Ranked<T>* firsts;

  __device__ Ranked<T> Begin() const {
    for (int64_t i = threadIdx.x; i < size; i += kThreads) keys[i] = FirstKey(points[i].point);
    Ranked<T> first = Nobody<T>();
    for (int64_t tile = threadIdx.x; tile * kWarpSize < size; tile += kThreads) {
      const int32_t lowest = boxes[tile].lowest_index;
      firsts[tile] = lowest == kNoIndex ? Nobody<T>() : Ranked<T>{-kInfinity<T>, lowest};
      first = Smaller(first, firsts[tile]);
    }
    return first;
  }

  __device__ Ranked<T> Take(IndexedPoint<T> taken) const {
    const int lane = threadIdx.x % kWarpSize;
    Ranked<T> first = Nobody<T>();
    for (int64_t base = threadIdx.x / kWarpSize; base * kWarpSize < size; base += kThreads) {
      const int64_t tile = base + lane * kWarps;
      const bool exists = tile * kWarpSize < size;
      Ranked<T> mine = exists ? firsts[tile] : Nobody<T>();
      const bool changes =
          exists && (mine.index == taken.index ||
                     -SquaredGap(boxes[tile].box, {taken.point, taken.point}) > mine.key);
      for (unsigned rest = __ballot_sync(kWholeWarp, changes); rest != 0; rest &= rest - 1) {
        const int owner = __ffs(rest) - 1;
        const int64_t i = (base + owner * kWarps) * kWarpSize + lane;
        const Ranked<T> of_tile =
            WarpFirst(i < size ? Update(points[i], taken, keys[i]) : Nobody<T>());
        if (lane == owner) firsts[tile] = mine = of_tile;
      }
      first = Smaller(first, mine);
    }
    return first;
  }
};

template <typename T, typename Keys>
__device__ void TakeInTurn(const FarthestSampling<T>& sampling, const Keys& keys) {
  // A warp may write its next entry while others still read these, so two rows take turns.
  __shared__ Ranked<T> of_warp[2][kWarps];
  const int64_t sample = blockIdx.x, start = sampling.start(sample);
  const Point<T>* const points = sampling.clouds.points + sampling.clouds.begin(sample);
  int32_t* const idx = sampling.idx + sample * sampling.k;
  Ranked<T> mine = keys.Begin();
  int64_t count = 0;
  for (; count < sampling.k; ++count) {
    mine = WarpFirst(mine);
    if (threadIdx.x % kWarpSize == 0) of_warp[count % 2][threadIdx.x / kWarpSize] = mine;
    __syncthreads();
    int32_t next = WarpFirst(of_warp[count % 2][threadIdx.x % kWarps]).index;
    if (next == kNoIndex) break;
    if (count == 0 && IsFinite(points[start])) next = start;
    if (threadIdx.x == 0) idx[count] = next;
    mine = keys.Take({points[next], next});
  }
  for (int64_t i = count + threadIdx.x; i < sampling.k; i += kThreads) idx[i] = -1;
}

// One block a sample.
template <typename T>
__global__ void __launch_bounds__(kThreads, 1)
    EveryPointKernel(FarthestSampling<T> sampling, T* keys) {
  const Clouds<T>& clouds = sampling.clouds;
  const int64_t begin = clouds.begin(blockIdx.x);
  TakeInTurn(sampling, EveryPoint<T>{clouds.points + begin, keys + begin, clouds.size(blockIdx.x)});
}

template <typename T>
__global__ void __launch_bounds__(kThreads, 1)
    ChangingTilesKernel(FarthestSampling<T> sampling, T* keys, TileView<T> tiles,
                        Ranked<T>* firsts) {
  const int64_t begin = tiles.layout.begin(blockIdx.x),
                tile = Tiling{tiles.layout}.first(blockIdx.x);
  TakeInTurn(sampling,
             ChangingTiles<T>{tiles.points + begin, keys + begin, tiles.layout.size(blockIdx.x),
                              tiles.boxes[0] + tile, firsts + tile});
}

}  // namespace

template <typename T>
void SampleFarthest(CudaExecutor& executor, const FarthestSampling<T>& sampling) {
  const Clouds<T>& clouds = sampling.clouds;
  const auto keys = executor.Allocate<T>(clouds.rows);
  if (!WorthIndexing(clouds)) {
    Launch(executor, EveryPointKernel<T>, clouds.batch, kThreads, sampling, keys.get());
    return;
  }
  const auto index = TileIndex<T>::Build(executor, clouds);
  const auto firsts = executor.Allocate<Ranked<T>>(Tiling{clouds}.total());
  Launch(executor, ChangingTilesKernel<T>, clouds.batch, kThreads, sampling, keys.get(), index.view,
         firsts.get());
}

template void SampleFarthest(CudaExecutor&, const FarthestSampling<float>&);
template void SampleFarthest(CudaExecutor&, const FarthestSampling<double>&);

}  // namespace voxelflow
