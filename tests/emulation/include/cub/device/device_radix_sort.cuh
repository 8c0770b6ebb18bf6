#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace cub::DeviceRadixSort {

template <typename Key, typename Value>
cudaError_t SortPairs(void* workspace, size_t&, const Key* keys, Key* sorted_keys,
                      const Value* values, Value* sorted_values, int n, int begin_bit, int end_bit,
                      cudaStream_t) {
  if (workspace == nullptr) return cudaSuccess;
  // CUB leaves these cases undefined.
  const auto overlap = [n](auto* a, auto* b) { return a < b + n && b < a + n; };
  if (end_bit > int{8 * sizeof(Key)} || overlap(keys, sorted_keys) ||
      overlap(values, sorted_values)) {
    return cudaErrorInvalidConfiguration;
  }
  const Key mask = (~Key{0} >> (8 * sizeof(Key) - end_bit)) & (~Key{0} << begin_bit);
  return emulation::OnDevice([=] {
    std::vector<std::pair<Key, int>> ranked(n);
    for (int i = 0; i < n; ++i) ranked[i] = {keys[i] & mask, i};
    std::sort(ranked.begin(), ranked.end());
    for (int i = 0; i < n; ++i) {
      sorted_keys[i] = keys[ranked[i].second];
      sorted_values[i] = values[ranked[i].second];
    }
  });
}

}  // namespace cub::DeviceRadixSort
