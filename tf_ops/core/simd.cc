#include "tf_ops/core/simd.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "tf_ops/core/error.h"

namespace voxelflow {
namespace {

// Indexed by VectorTarget.
constexpr std::string_view kNames[] = {"baseline", "avx2", "avx512", "avx512bf16"};

VectorTarget BestSupported() {
#ifdef VF_SIMD_X86
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("f16c");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  // Highway's target for bfloat16 also assumes the extensions of Ice Lake.
  const bool bf16 = __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vbmi2") &&
                    __builtin_cpu_supports("gfni");
  if (avx2 && avx512 && bf16) return VectorTarget::kAvx512Bf16;
  if (avx2) return avx512 ? VectorTarget::kAvx512 : VectorTarget::kAvx2;
#endif
  return VectorTarget::kBaseline;
}

VectorTarget Choose() {
  const char* cap = std::getenv("VOXELFLOW_SIMD");
  if (cap == nullptr || *cap == '\0') return BestSupported();
  const auto found = std::find(std::begin(kNames), std::end(kNames), cap);
  Require(found != std::end(kNames),
          "VOXELFLOW_SIMD must be baseline, avx2, avx512 or avx512bf16, got ", cap);
  return std::min(BestSupported(), static_cast<VectorTarget>(found - kNames));
}

}  // namespace

VectorTarget ActiveVectorTarget() {
  static const VectorTarget target = Choose();
  return target;
}

// For the tests, which run on every target up to the active one: its name, or null on an error.
extern "C" __attribute__((visibility("default"))) const char* voxelflow_vector_target() {
  const char* name = nullptr;
  StatusOf([&] { name = kNames[static_cast<int>(ActiveVectorTarget())].data(); });
  return name;
}

}  // namespace voxelflow
