#include "tf_ops/convolution/tiling.h"

#include <algorithm>

namespace voxelflow {
namespace {

constexpr int64_t kTileBytes = 256 << 10, kMaxTileRows = 4096, kMinTileRows = 64;

int64_t TileRows(int64_t rows, int64_t row_bytes, int64_t tasks_a_tile, int64_t threads) {
  const int64_t largest = std::clamp(kTileBytes / row_bytes, kMinTileRows, kMaxTileRows);
  // A few tasks a thread even out the tiles' differing numbers of pairs.
  const int64_t wanted = threads == 1 ? 1 : CeilDiv(4 * threads, tasks_a_tile);
  return Larger(CeilDiv(rows, Larger(CeilDiv(rows, largest), wanted)), Smaller(rows, kMinTileRows));
}

}  // namespace

CpuExecutor ThreadsFor(const CpuExecutor& executor, const KernelMap& map,
                       int64_t weights_an_offset) {
  const double products =
      (map.pairs + map.output.rows + 8.0 * map.offsets) * (weights_an_offset + 128);
  return products < 2e6 ? executor.Serial() : executor;
}

Tiling::Tiling(CpuExecutor& executor, const KernelMap& map, int64_t row_bytes, int64_t tasks_a_tile)
    : map_(map),
      rows_(TileRows(map.output.rows, row_bytes, tasks_a_tile, executor.num_threads())),
      count_(CeilDiv(map.output.rows, rows_)),
      first_pairs_(executor.Allocate<int64_t>(map.offsets * (count_ + 1))) {}

bool Tiling::Cut(int64_t offset) const {
  int64_t* const first_pairs = first_pairs_.get() + offset * (count_ + 1);
  const int64_t end = map_.offset_splits[offset + 1];
  first_pairs[0] = map_.offset_splits[offset];
  for (int64_t tile = 1; tile <= count_; ++tile) {
    const uint32_t* const ranks = map_.output.ranks + first_pairs[tile - 1];
    const auto is_past = [&](int64_t i) { return ranks[i] >= tile * rows_; };
    first_pairs[tile] =
        first_pairs[tile - 1] + FirstWhere(Smaller(rows_, end - first_pairs[tile - 1]), is_past);
  }
  return first_pairs[0] < end;
}

Pieces::Pieces(const KernelMap& map, int64_t weights_an_offset) : first_slots(1, 0) {
  // Long enough for the partial sums to cost little, and short enough for many threads.
  const int64_t length =
      std::clamp<int64_t>(weights_an_offset, 1024, Larger<int64_t>(2048, map.pairs / 32));
  for (int64_t offset = 0; offset < map.offsets; ++offset) {
    const int64_t begin = map.offset_splits[offset], pairs = map.offset_splits[offset + 1] - begin;
    const int64_t count = CeilDiv(pairs, length), slot = first_slots.back();
    for (int64_t i = 0; i < count; ++i) {
      all.push_back({offset, begin + pairs * i / count, begin + pairs * (i + 1) / count,
                     count > 1 ? slot + i : -1});
    }
    first_slots.push_back(count > 1 ? slot + count : slot);
  }
  const auto middle = [&](const Piece& piece) {
    return map.output.ranks[(piece.begin + piece.end) / 2];
  };
  std::sort(all.begin(), all.end(),
            [&](const Piece& a, const Piece& b) { return middle(a) < middle(b); });
}

}  // namespace voxelflow
