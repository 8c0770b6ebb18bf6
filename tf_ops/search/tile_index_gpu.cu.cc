#include "tf_ops/clouds/for_each_row.h"
#include "tf_ops/search/tile_index.h"

namespace voxelflow {
namespace {

constexpr int kThreads = 128;
constexpr int kWarpsPerBlock = kThreads / kWarpSize;

template <typename T>
__device__ Box<T> WarpUnion(const Box<T>& box) {
  return {{WarpMin(box.low.x), WarpMin(box.low.y), WarpMin(box.low.z)},
          {WarpMax(box.high.x), WarpMax(box.high.y), WarpMax(box.high.z)}};
}

// The cube that a sample's Morton cells divide.
template <typename T>
struct Frame {
  Point<T> corner;
  T side;
};

// One warp a sample. The frame only shapes the order, so some of the points are enough; the rest
// are clamped to it. That usually leaves a far outlier out, too.
template <typename T>
__global__ void __launch_bounds__(kThreads) FrameKernel(Clouds<T> clouds, Frame<T>* frames) {
  constexpr int64_t kProbes = 1024;
  const int64_t sample = GlobalThreadIndex() / kWarpSize;
  if (sample >= clouds.batch) return;
  const int64_t size = clouds.size(sample), probes = Smaller(size, kProbes);
  Box<T> box = Box<T>::Empty();
  for (int64_t probe = threadIdx.x % kWarpSize; probe < probes; probe += kWarpSize) {
    const Point<T> point =
        clouds.points[clouds.begin(sample) + (2 * probe + 1) * size / (2 * probes)];
    if (IsFinite(point)) box = box.Union({point, point});
  }
  box = WarpUnion(box);
  const Point<T> sides = box.high - box.low;
  if (threadIdx.x % kWarpSize == 0) {
    frames[sample] = {box.low, Larger(sides.x, Larger(sides.y, sides.z))};
  }
}

// Moves bit i of a 16-bit cell to bit 3i.
VF_HOST_DEVICE uint64_t SpreadBits(uint64_t cell) {
  cell = (cell | cell << 16) & 0x0000ff0000ffull;
  cell = (cell | cell << 8) & 0x00f00f00f00full;
  cell = (cell | cell << 4) & 0x0c30c30c30c3ull;
  return (cell | cell << 2) & 0x249249249249ull;
}

template <typename T>
VF_HOST_DEVICE uint64_t MortonCode(Point<T> point, Frame<T> frame, int axis_bits) {
  const T last_cell = (1 << axis_bits) - 1;
  const Point<T> cells = (point - frame.corner) * (last_cell / frame.side);
  uint64_t code = 0;
  for (int axis = 0; axis < 3; ++axis) {
    // An empty or flat frame gives NaN, which Larger turns into 0.
    const T cell = Smaller(Larger(T(0), cells[axis]), last_cell);
    code |= SpreadBits(static_cast<uint32_t>(cell)) << axis;
  }
  return code;
}

template <typename T>
void SortPoints(CudaExecutor& executor, const Clouds<T> clouds, IndexedPoint<T>* points) {
  const auto frame_memory = executor.Allocate<Frame<T>>(clouds.batch);
  const auto key_memory = executor.Allocate<uint64_t>(2 * clouds.rows);
  const auto order_memory = executor.Allocate<int32_t>(clouds.rows);
  Frame<T>* const frames = frame_memory.get();
  uint64_t* const keys = key_memory.get();
  int32_t* const order = order_memory.get();
  Launch(executor, FrameKernel<T>, CeilDiv(clouds.batch, kWarpsPerBlock), kThreads, clouds, frames);

  const int sample_bits = BitsFor(clouds.batch - 1);
  const int axis_bits = Smaller(16, (63 - sample_bits) / 3);
  ForEachRow(executor, clouds, [=] VF_HOST_DEVICE(int64_t sample, int64_t row, bool is_padding) {
    const Point<T> point = clouds.points[row];
    const uint64_t last = uint64_t{1} << (3 * axis_bits);
    keys[row] =
        sample * 2 * last +
        (is_padding || !IsFinite(point) ? last : MortonCode(point, frames[sample], axis_bits));
  });
  executor.Sort(keys, clouds.rows, sample_bits + 1 + 3 * axis_bits, keys + clouds.rows, order);
  ForEachRow(executor, clouds, [=] VF_HOST_DEVICE(int64_t sample, int64_t row, bool) {
    points[row] = IndexedPoint<T>::Of(clouds.points[order[row]], order[row] - clouds.begin(sample));
  });
}

// One warp a tile, one lane a child: a point at level 0, else a box of the level below.
template <typename T>
__global__ void __launch_bounds__(kThreads) BoxKernel(Tiling tiling, const IndexedPoint<T>* points,
                                                      const TileBox<T>* below, TileBox<T>* boxes) {
  const int64_t tile = GlobalThreadIndex() / kWarpSize;
  if (tile >= tiling.total()) return;
  const int64_t sample = tiling.SampleOf(tile);
  const int64_t child = (tile - tiling.first(sample)) * kWarpSize + threadIdx.x % kWarpSize;
  const Tiling children = {tiling.layout, tiling.level - 1};
  TileBox<T> mine = {Box<T>::Empty(), kNoIndex};
  if (child < children.count(sample)) {
    if (tiling.level > 0) {
      mine = below[children.first(sample) + child];
    } else if (const auto entry = points[tiling.layout.begin(sample) + child];
               IsFinite(entry.point)) {
      mine = {{entry.point, entry.point}, entry.index};
    }
  }
  mine = {WarpUnion(mine.box), WarpMin(mine.lowest_index)};
  if (threadIdx.x % kWarpSize == 0) boxes[tile] = mine;
}

}  // namespace

template <typename T>
TileIndex<T> TileIndex<T>::Build(CudaExecutor& executor, const Clouds<T>& clouds) {
  TileIndex index;
  index.points = executor.Allocate<IndexedPoint<T>>(clouds.rows);
  index.view = {clouds, index.points.get(), {}};
  SortPoints(executor, clouds, index.points.get());
  for (int level = 0; level < kTileLevels; ++level) {
    const Tiling tiling = {clouds, level};
    index.boxes[level] = executor.Allocate<TileBox<T>>(tiling.total());
    index.view.boxes[level] = index.boxes[level].get();
    Launch(executor, BoxKernel<T>, CeilDiv(tiling.total(), kWarpsPerBlock), kThreads, tiling,
           index.view.points, index.view.boxes[Larger(level - 1, 0)], index.boxes[level].get());
  }
  return index;
}

template struct TileIndex<float>;
template struct TileIndex<double>;

}  // namespace voxelflow
