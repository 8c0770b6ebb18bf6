#include "tf_ops/neighbors/neighbors.h"
#include "tf_ops/search/tile_search.h"

namespace voxelflow {
namespace {

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / kWarpSize;

// A warp's sorted list for one query. Each lane owns every 32nd slot, and touches no other: the
// first in registers, and the rest in the query's rows of `keys` and `indices`.
template <typename T>
class WarpList {
 public:
  __device__ WarpList(const NeighborSearch<T>& search, int64_t k, T* keys, int32_t* indices)
      : search_(search), k_(k), keys_(keys), indices_(indices) {
    head_ = bar_ = search.Spare();
    for (int64_t slot = kWarpSize + lane(); slot < k_; slot += kWarpSize) Store(bar_, slot);
  }

  __device__ T Reach() const { return search_.by_index ? search_.limit : bar_.key; }

  __device__ bool Wants(T distance, int32_t index) const {
    return distance <= search_.limit && Ranked<T>{search_.Key(distance, index), index} < bar_;
  }

  __device__ void Scan(const IndexedPoint<T>* points, int count, Point<T> query) {
    const IndexedPoint<T> mine = points[Smaller(lane(), count - 1)];
    Offer(lane() < count ? SquaredNorm(query - mine.point) : kNan<T>, mine.index);
  }

  // Considers one point a lane.
  __device__ void Offer(T distance, int32_t index) {
    unsigned waiting = __ballot_sync(kWholeWarp, Wants(distance, index));
    while (waiting != 0) {
      Insert(OfLane(Ranked<T>{search_.Key(distance, index), index}, __ffs(waiting) - 1));
      waiting &= (waiting - 1) & __ballot_sync(kWholeWarp, Wants(distance, index));
    }
  }

  __device__ bool IsFull() const { return bar_.index != kNoIndex; }

  // `spare` is the distance of an empty slot.
  __device__ void Write(int64_t row, T spare) const {
    int32_t count = 0;
    for (int64_t slot = lane(); slot < search_.k; slot += kWarpSize) {
      const Ranked<T> entry = slot >= k_ ? search_.Spare() : slot < kWarpSize ? head_ : Load(slot);
      count += entry.index != kNoIndex;
      indices_[slot] = entry.IndexOrMissing();
      if (search_.dist) keys_[slot] = entry.index == kNoIndex ? spare : entry.key;
    }
    count = WarpSum(count);
    if (search_.counts && lane() == 0) search_.counts[row] = count;
  }

 private:
  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ Ranked<T> Load(int64_t slot) const { return {keys_[slot], indices_[slot]}; }

  __device__ void Store(Ranked<T> entry, int64_t slot) const {
    keys_[slot] = entry.key;
    indices_[slot] = entry.index;
  }

  // Inserts `candidate` among the 32 entries, and returns the one that is left over.
  __device__ static Ranked<T> InsertAmong(Ranked<T>& mine, Ranked<T> candidate) {
    const Ranked<T> previous = OfLane(mine, Larger(lane() - 1, 0));
    const Ranked<T> pushed = Larger(candidate, mine);
    if (candidate < mine) mine = lane() > 0 && candidate < previous ? previous : candidate;
    return pushed;
  }

  __device__ void Insert(Ranked<T> candidate) {
    Ranked<T> pushed = InsertAmong(head_, candidate), mine = head_;
    for (int64_t first = kWarpSize; first < k_; first += kWarpSize) {
      const int64_t slot = first + lane();
      mine = slot < k_ ? Load(slot) : search_.Spare();
      pushed = InsertAmong(mine, OfLane(pushed, kWarpSize - 1));
      if (slot < k_) Store(mine, slot);
    }
    bar_ = OfLane(mine, (k_ - 1) % kWarpSize);
  }

  const NeighborSearch<T>& search_;
  const int64_t k_;
  T* const keys_;
  int32_t* const indices_;
  // The lane's first slot, and the list's last.
  Ranked<T> head_, bar_;
};

// One warp a query. `keys` is [rows,k], or null if it is needed for neither output nor storage.
template <typename T, bool kIndexed>
__global__ void __launch_bounds__(kThreads, 2)
    NeighborKernel(NeighborSearch<T> search, TileView<T> tiles, T* keys) {
  const int64_t row = GlobalThreadIndex() / kWarpSize;
  if (row >= search.queries.rows) return;
  const int64_t sample = search.queries.SampleOf(row), size = search.points.size(sample);
  const bool is_padding = row >= search.queries.begin(sample) + search.queries.size(sample);
  const Point<T> query = search.queries.points[row];
  WarpList<T> list(search, Smaller(search.k, size), keys ? keys + row * search.k : nullptr,
                   search.idx + row * search.k);
  if (!is_padding && size > 0 && IsFinite(query)) {
    if constexpr (kIndexed) {
      TileSearch<T, WarpList<T>>(tiles, sample, query, {query, query}, list).Run();
    } else {
      const Point<T>* const points = search.points.points + search.points.begin(sample);
      for (int64_t first = 0; first < size && !(search.by_index && list.IsFull());
           first += kWarpSize) {
        const int64_t index = first + threadIdx.x % kWarpSize;
        const Point<T> point = points[Smaller(index, size - 1)];
        list.Offer(index < size && IsFinite(point) ? SquaredNorm(query - point) : kNan<T>, index);
      }
    }
  }
  list.Write(row, search.UnsearchedDistance(row, is_padding));
}

}  // namespace

template <typename T>
void FindNeighbors(CudaExecutor& executor, const NeighborSearch<T>& search) {
  const bool needs_keys = !search.dist && search.k > kWarpSize;
  const auto spare_keys = executor.Allocate<T>(needs_keys ? search.queries.rows * search.k : 0);
  T* const keys = needs_keys ? spare_keys.get() : search.dist;
  const int64_t blocks = CeilDiv(search.queries.rows, kWarps);
  if (!WorthIndexing(search.points)) {
    Launch(executor, NeighborKernel<T, false>, blocks, kThreads, search, TileView<T>{}, keys);
    return;
  }
  const auto index = TileIndex<T>::Build(executor, search.points);
  Launch(executor, NeighborKernel<T, true>, blocks, kThreads, search, index.view, keys);
}

template void FindNeighbors(CudaExecutor&, const NeighborSearch<float>&);
template void FindNeighbors(CudaExecutor&, const NeighborSearch<double>&);

}  // namespace voxelflow
