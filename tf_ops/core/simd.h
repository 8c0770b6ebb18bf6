// Run-time choice among the vector targets that Highway compiles. Include this before any Highway
// header. It is the only place that knows of x86; other CPUs get Highway's static target.
#pragma once

namespace voxelflow {

enum class VectorTarget { kBaseline, kAvx2, kAvx512 };

// The best target that this CPU has, capped by the environment variable VOXELFLOW_SIMD.
VectorTarget ActiveVectorTarget();

}  // namespace voxelflow

// VF_SIMD_DISPATCH(Function) is the copy of Function for the active target.
#if defined(__x86_64__) && !defined(__AVX__)
#define VF_SIMD_X86 1
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2))
#define VF_SIMD_DISPATCH(...)                                           \
  (ActiveVectorTarget() == VectorTarget::kAvx512 ? &N_AVX3::__VA_ARGS__ \
   : ActiveVectorTarget() == VectorTarget::kAvx2 ? &N_AVX2::__VA_ARGS__ \
                                                 : &N_SSE2::__VA_ARGS__)
#else
#define HWY_COMPILE_ONLY_STATIC
#define VF_SIMD_DISPATCH(...) (&HWY_STATIC_DISPATCH(__VA_ARGS__))
#endif

// For lambdas in hot loops, beside HWY_ATTR.
#define VF_ALWAYS_INLINE __attribute__((always_inline))
