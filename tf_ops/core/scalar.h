// Arithmetic that gives the same bits on the CPU and on the GPU.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#ifdef __CUDACC__
#define VF_HOST_DEVICE __host__ __device__
#else
#define VF_HOST_DEVICE
#endif

namespace voxelflow {

// Row counts stay below this, so that a row index fits int32. Element offsets are 64-bit.
inline constexpr int64_t kRowLimit = int64_t{1} << 31;

template <typename T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();
template <typename T>
inline constexpr T kNan = std::numeric_limits<T>::quiet_NaN();

// By value, unlike std::min and std::max, so that device code may pass constants.
template <typename T>
VF_HOST_DEVICE constexpr T Smaller(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
VF_HOST_DEVICE constexpr T Larger(T a, T b) {
  return a < b ? b : a;
}

// For a >= 0 and b > 0.
VF_HOST_DEVICE constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The number of bits that hold every value from 0 to `largest`.
VF_HOST_DEVICE constexpr int BitsFor(uint64_t largest) {
  int bits = 0;
  for (; largest != 0; largest >>= 1) ++bits;
  return bits;
}

template <typename To, typename From>
VF_HOST_DEVICE To BitCopy(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// The first i in [0, n) for which the monotone `holds(i)` is true, or n.
template <typename Predicate>
VF_HOST_DEVICE int64_t FirstWhere(int64_t n, Predicate holds) {
  int64_t low = 0;
  while (low < n) {
    const int64_t middle = (low + n) / 2;
    if (holds(middle)) {
      n = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace voxelflow
