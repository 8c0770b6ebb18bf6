// Bird's-eye-view pooling. A splat adds each point's features to the cells of its anchor:
//
//   bev[cell] = the sum over the points p of Share(p, cell) * volume[p]
//
// and the fused form takes volume[p] = depth[p] * img_feat[pixel of p]. The forward pass gathers
// by cell, through a plan's order; the backward pass gathers by point or pixel, through its
// anchors.
#pragma once

#include <cstdint>

#include "tf_ops/bev/bev_plan.h"

namespace voxelflow {

// Division of numbers under 2^31 by a fixed one, as a product.
class Divider {
 public:
  explicit Divider(uint32_t divisor)
      : shift_(31 + BitsFor(divisor - 1)), factor_((uint64_t{1} << shift_) / divisor + 1) {}

  VF_HOST_DEVICE uint32_t operator()(uint32_t n) const { return n * factor_ >> shift_; }

 private:
  int shift_;
  uint64_t factor_;
};

// One sample's points are [cameras, depths, image], and its pixels [cameras, image]. An image
// is rows of `width`. None is 0.
struct Frustum {
  uint32_t cameras, depths, image, width;
  Divider by_image{image}, by_camera{depths * image};

  VF_HOST_DEVICE int64_t pixels() const { return int64_t{cameras} * image; }

  VF_HOST_DEVICE uint32_t PixelOf(uint32_t point) const {
    return point - (by_image(point) - by_camera(point)) * image;
  }

  // A pixel's other points follow at a stride of `image`.
  VF_HOST_DEVICE uint32_t NearestPointOf(uint32_t pixel) const {
    return pixel + by_image(pixel) * (depths - 1) * image;
  }
};

// Nothing in it is empty. The plan's contents are unchecked: the CPU refuses a corrupt one, and
// the GPU, which must not wait for the host, leaves out whatever is out of range.
template <typename T>
struct Splat {
  BevPlan plan;
  Frustum frustum;
  int64_t batch, channels;
  // Of the map, and of the images in the CPU's backward pass. Elsewhere features are in rows.
  bool channels_first;
  // Null for the plain form.
  const T* depth = nullptr;
  // A row a point, or with `depth` a row a pixel. The plain form's backward pass needs none.
  const T* features = nullptr;

  VF_HOST_DEVICE int64_t feature_rows() const { return depth ? frustum.pixels() : plan.points; }
};

#define VF_DECLARE_SPLAT(Executor)                       \
  template <typename T>                                  \
  void SplatForward(Executor&, const Splat<T>&, T* bev); \
  template <typename T>                                  \
  void SplatBackward(Executor&, const Splat<T>&, const T* grad, T* grad_depth, T* grad_features)

VF_DECLARE_SPLAT(CpuExecutor);
VF_DECLARE_SPLAT(CudaExecutor);

#define VF_INSTANTIATE_FORWARD(Executor, T) \
  template void SplatForward(Executor&, const Splat<T>&, T*);
#define VF_INSTANTIATE_BACKWARD(Executor, T) \
  template void SplatBackward(Executor&, const Splat<T>&, const T*, T*, T*);

inline bool IsChannelsFirst(const Attributes& attributes) {
  const std::string_view format = attributes.String("data_format");
  Require(format == "channels_first" || format == "channels_last",
          "data_format must be channels_first or channels_last, got ", format);
  return format == "channels_first";
}

// How an op knows whether it aligns.
enum class BevMode { kPool, kAlign, kAttribute };

inline Raster RasterOf(const Attributes& attributes, BevMode mode) {
  Raster raster = {attributes.Int("bev_h"), attributes.Int("bev_w"), attributes.Int("bev_d"),
                   mode == BevMode::kAlign};
  if (mode == BevMode::kAttribute) {
    const std::string_view name = attributes.String("mode");
    Require(name == "pool" || name == "align", "mode must be pool or align, got ", name);
    raster.align = name == "align";
  }
  const double anchors = (raster.height + 1.0) * (raster.width + 1.0) * raster.bins;
  Require(raster.height > 0 && raster.width > 0 && raster.bins > 0 && anchors < kRowLimit,
          "bev_h, bev_w and bev_d must be positive and give under 2^31 cells, got ", raster.height,
          ", ", raster.width, " and ", raster.bins);
  return raster;
}

VF_DECLARE_KERNEL(VoxelPool);
VF_DECLARE_KERNEL(VoxelAlign);
VF_DECLARE_KERNEL(VoxelPoolFast);
VF_DECLARE_KERNEL(VoxelAlignFast);
VF_DECLARE_KERNEL(MakeBevPlan);
VF_DECLARE_KERNEL(BevSplat);
VF_DECLARE_KERNEL(BevSplatGrad);
VF_DECLARE_KERNEL(BevSplatFast);
VF_DECLARE_KERNEL(BevSplatFastGrad);
VF_DECLARE_KERNEL(FrustumGeometry);

}  // namespace voxelflow
