// The inner loop of the fused backward pass on the CPU. It runs on the calling thread.
#pragma once

#include "tf_ops/bev/bev.h"

namespace voxelflow {

// The points of one pixel, side by side.
template <typename T>
struct Ray {
  // Has only anchors, which are checked, and fractions.
  BevPlan plan;
  Divider by_anchor_pitch;
  int64_t channels;
  const T *depth, *pixel;
};

// Reads the map `grad` along a ray, for the gradients of its depths and of its pixel.
template <typename T>
void PullRay(const Ray<T>& ray, const T* grad, Accumulator<T>* grad_depth, T* grad_pixel);

}  // namespace voxelflow
