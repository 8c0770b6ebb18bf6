// The part of WMMA that the kernels use. Each lane keeps the factors of its own eight sums, and
// every address must meet the alignment rules of both the CUDA guide and the PTX manual.
#pragma once

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <type_traits>

#include "tf_ops/core/feature.h"

using __half = voxelflow::Float16;
using __nv_bfloat16 = voxelflow::BFloat16;

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };
namespace precision {
struct tf32;
}

// A lane has 4 rows and 2 columns of the sums.
template <typename Use, int kRows, int kColumns, int kDepth, typename T, typename Layout = void>
struct fragment {
  static constexpr bool kIsSum = std::is_same_v<Use, accumulator>;
  static_assert(kRows == 16 && kColumns == 16);
  static_assert(kIsSum || kDepth == (std::is_same_v<T, precision::tf32> ? 8 : 16));
  static constexpr int kLines = std::is_same_v<Use, matrix_a> ? 4 : 2;
  static constexpr int num_elements = kIsSum ? 8 : kLines * kDepth;
  float x[num_elements];
};

inline int FirstRowOfLane() { return threadIdx.x % 4 * 4; }
inline int FirstColumnOfLane() { return threadIdx.x % 32 / 4 * 2; }

template <typename T>
void RequireAligned(const T* matrix, unsigned stride) {
  if (reinterpret_cast<uintptr_t>(matrix) % 32 != 0 || stride * sizeof(T) % 32 != 0) {
    std::fputs("each row of a WMMA matrix must be aligned to 32 bytes\n", stderr);
    std::abort();
  }
}

// The hardware ignores the low 13 bits.
inline float TruncateToTf32(float value) {
  return voxelflow::BitCopy<float>(voxelflow::BitCopy<uint32_t>(value) & ~0x1fffu);
}

inline float __float_to_tf32(float value) {
  if (value != value) return value;
  return TruncateToTf32(voxelflow::BitCopy<float>(voxelflow::BitCopy<uint32_t>(value) + 0x1000));
}

template <typename Fragment>
void fill_fragment(Fragment& fragment, float value) {
  for (float& element : fragment.x) element = value;
}

template <typename Use, int kDepth, typename T, typename Layout, typename Stored>
void load_matrix_sync(fragment<Use, 16, 16, kDepth, T, Layout>& to, const Stored* matrix,
                      unsigned stride) {
  RequireAligned(matrix, stride);
  constexpr bool kIsLeft = std::is_same_v<Use, matrix_a>;
  constexpr bool kDepthIsContiguous = kIsLeft == std::is_same_v<Layout, row_major>;
  const int first = kIsLeft ? FirstRowOfLane() : FirstColumnOfLane();
  for (int i = 0; i < to.num_elements; ++i) {
    const int line = first + i / kDepth, k = i % kDepth;
    to.x[i] = voxelflow::Widen(matrix[kDepthIsContiguous ? line * stride + k : k * stride + line]);
  }
}

template <int kDepth, typename T, typename LeftLayout, typename RightLayout>
void mma_sync(fragment<accumulator, 16, 16, kDepth, float>& result,
              const fragment<matrix_a, 16, 16, kDepth, T, LeftLayout>& left,
              const fragment<matrix_b, 16, 16, kDepth, T, RightLayout>& right,
              const fragment<accumulator, 16, 16, kDepth, float>& sums) {
  __syncwarp();
  for (int i = 0; i < 8; ++i) {
    float sum = sums.x[i];
    for (int k = 0; k < kDepth; ++k) {
      sum +=
          TruncateToTf32(left.x[i / 2 * kDepth + k]) * TruncateToTf32(right.x[i % 2 * kDepth + k]);
    }
    result.x[i] = sum;
  }
}

template <int kDepth>
void store_matrix_sync(float* matrix, const fragment<accumulator, 16, 16, kDepth, float>& sums,
                       unsigned stride, layout_t) {
  RequireAligned(matrix, stride);
  for (int i = 0; i < 8; ++i) {
    matrix[(FirstRowOfLane() + i / 2) * stride + FirstColumnOfLane() + i % 2] = sums.x[i];
  }
}

}  // namespace nvcuda::wmma
