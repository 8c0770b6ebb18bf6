#include <cmath>

#include "tf_ops/bev/bev.h"
#include "tf_ops/bev/transpose.h"
#include "tf_ops/core/executor.h"

namespace voxelflow {
namespace {

int64_t PointsOf(const OpCall& call) {
  return ElementCount({call.size("N"), call.size("D"), call.size("h"), call.size("w")});
}

Locator LocatorOf(const Attributes& attributes, const Raster& raster) {
  if (raster.align) {
    const float center = attributes.Float("center");
    Require(std::isfinite(center), "center must be finite, got ", center);
    return Locator(raster, false, center);
  }
  const std::string_view rounding = attributes.String("rounding");
  Require(rounding == "floor" || rounding == "trunc", "rounding must be floor or trunc, got ",
          rounding);
  return Locator(raster, rounding == "trunc", 0);
}

BevPlan ReadBevPlan(const OpCall& call) {
  return {RasterOf(call.attributes(), BevMode::kAttribute),
          call.size("R"),
          PointsOf(call),
          static_cast<int>(call.size("F")),
          call.input<uint32_t>("anchors"),
          call.input<uint32_t>("fractions"),
          call.input<uint32_t>("order"),
          call.input<uint32_t>("ends")};
}

template <typename T>
void Zero(Executor& executor, T* values, int64_t count) {
  executor.ForEach(count, [=] VF_HOST_DEVICE(int64_t i) { values[i] = T{}; });
}

bool HasNothingToSplat(const OpCall& call) {
  return call.size("B") == 0 || call.size("C") == 0 || PointsOf(call) == 0;
}

template <typename T>
Splat<T> SplatOf(const OpCall& call, const BevPlan& plan) {
  const uint32_t cameras = call.size("N"), depths = call.size("D");
  const uint32_t width = call.size("w"), image = call.size("h") * width;
  const Frustum frustum = {cameras, depths, image, width};
  return {plan, frustum, call.size("B"), call.size("C"), IsChannelsFirst(call.attributes())};
}

template <typename T>
int64_t ImageElements(const Splat<T>& splat) {
  return splat.batch * splat.frustum.pixels() * splat.channels;
}

// Gives `splat` the inputs of the fused form. The result holds them if they had to be turned.
template <typename T>
Scratch<T> ReadImages(Executor& executor, const OpCall& call, Splat<T>& splat) {
  splat.depth = call.input<T>("depth");
  splat.features = call.input<T>("img_feat");
  if (!splat.channels_first) return {};
  auto rows = executor.Allocate<T>(ImageElements(splat));
  Transpose(executor,
            {splat.batch * splat.frustum.cameras, splat.channels, splat.frustum.image, sizeof(T)},
            splat.features, rows.get());
  splat.features = rows.get();
  return rows;
}

void Forward(Executor& executor, OpCall& call, const BevPlan& plan, bool fused) {
  WithFeatureType(call.tensor(fused ? "depth" : "volume").dtype, [&](auto type) {
    using T = decltype(type);
    T* const bev = call.output<T>("bev");
    if (HasNothingToSplat(call)) {
      return Zero(executor, bev, call.size("B") * call.size("C") * plan.raster.cells());
    }
    Splat<T> splat = SplatOf<T>(call, plan);
    const Scratch<T> images = fused ? ReadImages(executor, call, splat) : Scratch<T>();
    if (!fused) splat.features = call.input<T>("volume");
    SplatForward(executor, splat, bev);
  });
}

void PlanAndForward(Executor& executor, OpCall& call, BevMode mode, bool fused) {
  const Raster raster = RasterOf(call.attributes(), mode);
  const Locator locator = LocatorOf(call.attributes(), raster);
  const int64_t rigs = HasNothingToSplat(call) ? 0 : call.size("R"), points = PointsOf(call);
  const int words = raster.words(call.tensor("geom").dtype == DType::kFloat64);
  const auto memory = executor.Allocate<uint32_t>(rigs * (points * (2 + words) + raster.anchors()));
  uint32_t *const anchors = memory.get(), *const fractions = anchors + rigs * points;
  uint32_t *const order = fractions + rigs * points * words, *const ends = order + rigs * points;
  if (rigs > 0) {
    FillPlan(executor, call.tensor("geom"), locator,
             {raster, rigs, points, words, anchors, fractions, order, ends});
  }
  Forward(executor, call, {raster, rigs, points, words, anchors, fractions, order, ends}, fused);
}

}  // namespace

void VoxelPool(Executor& executor, OpCall& call) {
  PlanAndForward(executor, call, BevMode::kPool, /*fused=*/false);
}

void VoxelAlign(Executor& executor, OpCall& call) {
  PlanAndForward(executor, call, BevMode::kAlign, /*fused=*/false);
}

void VoxelPoolFast(Executor& executor, OpCall& call) {
  PlanAndForward(executor, call, BevMode::kPool, /*fused=*/true);
}

void VoxelAlignFast(Executor& executor, OpCall& call) {
  PlanAndForward(executor, call, BevMode::kAlign, /*fused=*/true);
}

void MakeBevPlan(Executor& executor, OpCall& call) {
  const Raster raster = RasterOf(call.attributes(), BevMode::kAttribute);
  const Locator locator = LocatorOf(call.attributes(), raster);
  const BlankBevPlan plan = {raster,
                             call.size("R"),
                             PointsOf(call),
                             raster.words(call.attributes().Bool("precise")),
                             call.output<uint32_t>("anchors"),
                             call.output<uint32_t>("fractions"),
                             call.output<uint32_t>("order"),
                             call.output<uint32_t>("ends")};
  if (plan.rigs * plan.points == 0) return Zero(executor, plan.ends, plan.rigs * raster.anchors());
  FillPlan(executor, call.tensor("geom"), locator, plan);
}

void BevSplat(Executor& executor, OpCall& call) {
  Forward(executor, call, ReadBevPlan(call), /*fused=*/false);
}

void BevSplatFast(Executor& executor, OpCall& call) {
  Forward(executor, call, ReadBevPlan(call), /*fused=*/true);
}

void BevSplatGrad(Executor& executor, OpCall& call) {
  WithFeatureType(call.tensor("grad").dtype, [&](auto type) {
    using T = decltype(type);
    T* const grad_volume = call.output<T>("grad_volume");
    if (HasNothingToSplat(call)) return;
    SplatBackward<T>(executor, SplatOf<T>(call, ReadBevPlan(call)), call.input<T>("grad"), nullptr,
                     grad_volume);
  });
}

void BevSplatFastGrad(Executor& executor, OpCall& call) {
  WithFeatureType(call.tensor("grad").dtype, [&](auto type) {
    using T = decltype(type);
    T* const grad_depth = call.output<T>("grad_depth");
    T* const grad_images = call.output<T>("grad_img_feat");
    if (HasNothingToSplat(call)) {
      Zero(executor, grad_depth, call.tensor("depth").size());
      return Zero(executor, grad_images, call.tensor("img_feat").size());
    }
    Splat<T> splat = SplatOf<T>(call, ReadBevPlan(call));
    if (std::is_same_v<Executor, CpuExecutor> || !splat.channels_first) {
      splat.depth = call.input<T>("depth"), splat.features = call.input<T>("img_feat");
      return SplatBackward(executor, splat, call.input<T>("grad"), grad_depth, grad_images);
    }
    const Scratch<T> images = ReadImages(executor, call, splat);
    const auto rows = executor.Allocate<T>(ImageElements(splat));
    SplatBackward(executor, splat, call.input<T>("grad"), grad_depth, rows.get());
    Transpose(executor,
              {splat.batch * splat.frustum.cameras, splat.frustum.image, splat.channels, sizeof(T)},
              rows.get(), grad_images);
  });
}

}  // namespace voxelflow
