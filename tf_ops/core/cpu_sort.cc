// Least-significant-digit radix sort. Each thread counts and moves one contiguous part.
#include <utility>
#include <vector>

#include "tf_ops/core/cpu_executor.h"

namespace voxelflow {

template <typename Key>
void CpuExecutor::Sort(const Key* keys, int64_t n, int bits, Key* sorted, int32_t* order) {
  constexpr int kMaxDigitBits = 11;
  constexpr int64_t kMinPartSize = 32768;
  const int passes = std::max<int>(CeilDiv(bits, kMaxDigitBits), 1);
  const int digit_bits = CeilDiv(bits, passes);
  const int digits = 1 << digit_bits;
  const int64_t parts = std::clamp<int64_t>(n / kMinPartSize, 1, num_threads_);
  std::vector<uint32_t> positions(parts * digits);

  const Scratch<Key> spare_keys = Allocate<Key>(passes > 1 ? n : 0);
  const Scratch<int32_t> spare_order = Allocate<int32_t>(passes > 1 ? n : 0);
  const Key* from_keys = keys;
  const int32_t* from_order = nullptr;
  for (int pass = 0; pass < passes; ++pass) {
    const bool to_result = (passes - pass) % 2 == 1;
    Key* const to_keys = to_result ? sorted : spare_keys.get();
    int32_t* const to_order = to_result ? order : spare_order.get();
    const auto for_each_key = [&](auto visit) {
      ParallelFor(parts, [&](int64_t part, int) {
        uint32_t* const position = &positions[part * digits];
        const int shift = pass * digit_bits;
        const Key mask = digits - 1;
        for (int64_t i = n * part / parts, end = n * (part + 1) / parts; i < end; ++i) {
          visit(i, position[(from_keys[i] >> shift) & mask]);
        }
      });
    };

    std::fill(positions.begin(), positions.end(), 0);
    for_each_key([](int64_t, uint32_t& count) { ++count; });
    uint32_t total = 0;
    for (int digit = 0; digit < digits; ++digit) {
      for (int64_t part = 0; part < parts; ++part) {
        const uint32_t count = std::exchange(positions[part * digits + digit], total);
        total += count;
      }
    }
    for_each_key([=](int64_t i, uint32_t& position) {
      const uint32_t to = position++;
      to_keys[to] = from_keys[i];
      to_order[to] = from_order ? from_order[i] : static_cast<int32_t>(i);
    });
    from_keys = to_keys;
    from_order = to_order;
  }
}

template void CpuExecutor::Sort(const uint32_t*, int64_t, int, uint32_t*, int32_t*);
template void CpuExecutor::Sort(const uint64_t*, int64_t, int, uint64_t*, int32_t*);

}  // namespace voxelflow
