#include <cstring>

#include "tf_ops/bev/transpose.h"
#include "tf_ops/core/cpu_executor.h"
#include "tf_ops/core/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/bev/transpose_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// log2(n) perfect shuffles of n vectors transpose them.
template <typename D, typename U>
HWY_INLINE void TransposeSquare(D d, const U* from, int64_t from_pitch, U* to, int64_t to_pitch) {
  constexpr int kSide = hn::MaxLanes(d);
  constexpr int kRounds = BitsFor(kSide - 1);
  hn::Vec<D> rows[kSide], next[kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) rows[i] = hn::LoadU(d, from + i * from_pitch);
#pragma GCC unroll 4
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      next[2 * i] = hn::InterleaveWholeLower(d, rows[i], rows[i + kSide / 2]);
      next[2 * i + 1] = hn::InterleaveWholeUpper(d, rows[i], rows[i + kSide / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) rows[i] = next[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) hn::StoreU(rows[i], d, to + i * to_pitch);
}

template <typename U>
void TransposeBlockOf(int64_t rows, int64_t columns, const U* from, int64_t from_pitch, U* to,
                      int64_t to_pitch) {
  const hn::CappedTag<U, 16> d;
  constexpr int64_t kSide = hn::MaxLanes(d);
  if (kSide == 1 || rows < kSide || columns < kSide) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = 0; row < rows; ++row) {
        memcpy(to + column * to_pitch + row, from + row * from_pitch + column, sizeof(U));
      }
    }
    return;
  }
  // The inner loop runs along the far-apart rows. The last squares overlap their neighbours.
  const bool along_from = from_pitch > to_pitch;
  const int64_t outer_size = along_from ? rows : columns, inner_size = along_from ? columns : rows;
  for (int64_t i = 0; i < outer_size; i += kSide) {
    for (int64_t j = 0; j < inner_size; j += kSide) {
      const int64_t row = Smaller(along_from ? i : j, rows - kSide);
      const int64_t column = Smaller(along_from ? j : i, columns - kSide);
      // Runs this short and far apart defeat the hardware's prefetching.
      for (int64_t k = i + kSide; along_from && k < Smaller(i + 2 * kSide, rows); ++k) {
        __builtin_prefetch(from + k * from_pitch + column, 0, 2);
      }
      TransposeSquare(d, from + row * from_pitch + column, from_pitch, to + column * to_pitch + row,
                      to_pitch);
    }
  }
}

}  // namespace
}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxelflow {

void TransposeBlock(Matrices shape, const void* from, int64_t from_pitch, void* to,
                    int64_t to_pitch) {
  WithElementBits(shape.element_bytes, [&](auto bits) {
    using U = decltype(bits);
    const auto transpose = VF_SIMD_DISPATCH(TransposeBlockOf<U>);
    transpose(shape.rows, shape.columns, static_cast<const U*>(from), from_pitch,
              static_cast<U*>(to), to_pitch);
  });
}

void Transpose(CpuExecutor& executor, Matrices shape, const void* from, void* to) {
  constexpr int64_t kSide = 256, kElementsATask = 1 << 16;
  const int64_t down = CeilDiv(shape.rows, kSide), across = CeilDiv(shape.columns, kSide);
  const auto transpose = [&](int64_t block) {
    const int64_t first = block / (down * across) * shape.rows * shape.columns;
    const int64_t row = block / across % down * kSide, column = block % across * kSide;
    const int bytes = shape.element_bytes;
    TransposeBlock(
        {1, Smaller(kSide, shape.rows - row), Smaller(kSide, shape.columns - column), bytes},
        static_cast<const char*>(from) + (first + row * shape.columns + column) * bytes,
        shape.columns, static_cast<char*>(to) + (first + column * shape.rows + row) * bytes,
        shape.rows);
  };
  executor.ForEach(shape.count * down * across, transpose,
                   kElementsATask / (Smaller(kSide, shape.rows) * Smaller(kSide, shape.columns)));
}

}  // namespace voxelflow
#endif
