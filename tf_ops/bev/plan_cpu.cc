// Nothing reads the floating-point flags, and keeping them exact would forbid vectors here.
#pragma GCC optimize("no-trapping-math")

#include <algorithm>

#include "tf_ops/bev/bev_plan.h"
#include "tf_ops/clouds/for_each_sample.h"
#include "tf_ops/core/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/bev/plan_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {
namespace {

// The compiler vectorises this for each target.
template <int kWords, typename G>
__attribute__((flatten)) void LocatePoints(const Locator locator, const G* __restrict geom,
                                           int64_t count, uint32_t* __restrict anchors,
                                           uint32_t* __restrict fractions) {
  for (int64_t i = 0; i < count; ++i) {
    anchors[i] = locator.Locate<kWords>(geom + 3 * i, fractions + kWords * i);
  }
}

}  // namespace
}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxelflow {

void FillPlan(CpuExecutor& executor, const TensorView& geom, Locator locator, BlankBevPlan plans) {
  const int64_t points = plans.points, anchors = plans.raster.anchors();
  const auto cost = [&](int64_t) { return 2.0 * points + anchors; };
  ForEachSample(executor, plans.rigs, cost, [&](CpuExecutor& threads, int64_t rig) {
    const BlankBevPlan plan = plans.OfSample(rig);
    WithGeometryType(geom.dtype, plan.words, [&](auto type, auto words) {
      using G = decltype(type);
      const auto locate = VF_SIMD_DISPATCH(LocatePoints<words(), G>);
      const G* const own = static_cast<const G*>(geom.data) + 3 * rig * points;
      threads.ForRanges(points, 1 << 15, [&](int64_t begin, int64_t end) {
        locate(locator, own + 3 * begin, end - begin, plan.anchors + begin,
               plan.fractions + words * begin);
      });
    });
    const auto splits = threads.Allocate<uint32_t>(anchors + 1);
    SortIntoSegments(threads, plan.anchors, points, anchors, splits.get(), plan.order);
    std::copy_n(splits.get() + 1, anchors, plan.ends);
  });
}

}  // namespace voxelflow
#endif
