#include <algorithm>
#include <utility>

#include "tf_ops/core/cpu_executor.h"
#include "tf_ops/segments/segments.h"

namespace voxelflow {

// A counting sort. Each thread counts and places one contiguous part, with counters of its own.
void SortIntoSegments(CpuExecutor& executor, const uint32_t* ids, int64_t n, int64_t segments,
                      uint32_t* splits, uint32_t* order) {
  constexpr int64_t kMinPartSize = 1 << 17;
  const int64_t bins = segments + 1;
  // The counters of all parts stay within twice the size of the ids.
  const int64_t parts =
      std::clamp<int64_t>(Smaller(n / kMinPartSize, 2 * n / bins), 1, executor.num_threads());
  const auto counters = executor.Allocate<uint32_t>(parts * bins);
  const auto for_each_id = [&](int64_t part, auto visit) {
    uint32_t* const own = counters.get() + part * bins;
    const uint32_t outside = segments;
    for (int64_t i = n * part / parts, end = n * (part + 1) / parts; i < end; ++i) {
      visit(i, own[Smaller(ids[i], outside)]);
    }
  };

  executor.ParallelFor(parts, [&](int64_t part, int) {
    std::fill_n(counters.get() + part * bins, bins, 0);
    for_each_id(part, [](int64_t, uint32_t& count) { ++count; });
  });
  uint32_t total = 0;
  for (int64_t bin = 0; bin < bins; ++bin) {
    splits[bin] = total;
    for (int64_t part = 0; part < parts; ++part) {
      total += std::exchange(counters.get()[part * bins + bin], total);
    }
  }
  executor.ParallelFor(parts, [&](int64_t part, int) {
    for_each_id(part, [order](int64_t i, uint32_t& position) { order[position++] = i; });
  });
}

}  // namespace voxelflow
