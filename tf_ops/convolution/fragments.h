// A warp's 16 x 16 block of a matrix product, on tensor cores or on ordinary ones. Factors are read
// from shared memory, where every row is aligned to 32 bytes. The whole warp makes each call.
#pragma once

#include <mma.h>

#include <type_traits>

#include "tf_ops/core/cuda_launch.h"
#include "tf_ops/core/feature.h"

namespace voxelflow {

namespace wmma = nvcuda::wmma;

inline constexpr int kFragmentSide = 16;

// WMMA's names for a feature type, on the architectures whose tensor cores take it.
template <typename T>
struct TensorCoreType {
  static constexpr bool kExists = false;
};

template <typename StoredType, typename PrecisionType, int kDepthOfStep>
struct TensorCoreTypeOf {
  static constexpr bool kExists = true;
  static constexpr int kDepth = kDepthOfStep;
  using Stored = StoredType;
  using Precision = PrecisionType;
};

template <>
struct TensorCoreType<Float16> : TensorCoreTypeOf<__half, __half, 16> {};
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
template <>
struct TensorCoreType<BFloat16> : TensorCoreTypeOf<__nv_bfloat16, __nv_bfloat16, 16> {};
template <>
struct TensorCoreType<float> : TensorCoreTypeOf<float, wmma::precision::tf32, 8> {};
#endif

// With kTransposed, the left factor is stored as [depth, rows]. The right one is [depth, columns].
template <typename T, bool kTransposed>
struct TensorFragments {
  using Type = TensorCoreType<T>;
  static constexpr int kDepth = Type::kDepth;
  template <typename Use, typename... Rest>
  using Fragment = wmma::fragment<Use, kFragmentSide, kFragmentSide, kDepth, Rest...>;
  using Left = Fragment<wmma::matrix_a, typename Type::Precision,
                        std::conditional_t<kTransposed, wmma::col_major, wmma::row_major>>;
  using Right = Fragment<wmma::matrix_b, typename Type::Precision, wmma::row_major>;
  using Sums = Fragment<wmma::accumulator, float>;

  template <typename Factor>
  __device__ static void Load(Factor& factor, const T* first, int stride) {
    wmma::load_matrix_sync(factor, reinterpret_cast<const typename Type::Stored*>(first), stride);
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
    if constexpr (std::is_same_v<T, float>) {
#pragma unroll
      for (int i = 0; i < Factor::num_elements; ++i)
        factor.x[i] = wmma::__float_to_tf32(factor.x[i]);
    }
#endif
  }

  __device__ static void Clear(Sums& sums) { wmma::fill_fragment(sums, 0.0f); }

  __device__ static void MulAdd(const Left& left, const Right& right, Sums& sums) {
    wmma::mma_sync(sums, left, right, sums);
  }

  __device__ static void Store(const Sums& sums, float* square) {
    wmma::store_matrix_sync(square, sums, kFragmentSide, wmma::mem_row_major);
  }
};

// A lane has every fourth row and every eighth column.
template <typename T, bool kTransposed>
struct ScalarFragments {
  static constexpr int kDepth = 1;
  struct Left {
    Accumulator<T> x[4];
  };
  struct Right {
    Accumulator<T> x[2];
  };
  struct Sums {
    Accumulator<T> x[8];
  };

  __device__ static int Row(int i) { return 4 * i + threadIdx.x % kWarpSize / 8; }
  __device__ static int Column(int i) { return 8 * i + threadIdx.x % 8; }

  __device__ static void Load(Left& left, const T* first, int stride) {
#pragma unroll
    for (int i = 0; i < 4; ++i) left.x[i] = Widen(first[Row(i) * (kTransposed ? 1 : stride)]);
  }

  __device__ static void Load(Right& right, const T* first, int) {
#pragma unroll
    for (int i = 0; i < 2; ++i) right.x[i] = Widen(first[Column(i)]);
  }

  __device__ static void Clear(Sums& sums) { sums = {}; }

  __device__ static void MulAdd(const Left& left, const Right& right, Sums& sums) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
#ifdef __CUDA_ARCH__
      sums.x[i] = fma(left.x[i / 2], right.x[i % 2], sums.x[i]);
#else
      // In the emulation, fma would be a library call.
      sums.x[i] += left.x[i / 2] * right.x[i % 2];
#endif
    }
  }

  __device__ static void Store(const Sums& sums, Accumulator<T>* square) {
#pragma unroll
    for (int i = 0; i < 8; ++i) square[Row(i / 2) * kFragmentSide + Column(i % 2)] = sums.x[i];
  }
};

// The choice is made as each architecture is compiled, so the host need not know the card.
template <typename T, bool kWantsTensorCores, bool kTransposed>
using Fragments =
    std::conditional_t<kWantsTensorCores && TensorCoreType<T>::kExists,
                       TensorFragments<T, kTransposed>, ScalarFragments<T, kTransposed>>;

// Calls body(std::bool_constant<kWantsTensorCores>()).
template <typename T, typename Body>
void WithCores(bool allow_tf32, Body body) {
  if constexpr (std::is_same_v<T, float>) {
    if (allow_tf32) return body(std::true_type());
  }
  body(std::bool_constant<sizeof(T) == 2>());
}

}  // namespace voxelflow
