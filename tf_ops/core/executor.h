// For *_kernel.cc files, which are compiled once for each device.
#pragma once

#include "tf_ops/core/op_call.h"

#ifdef VOXELFLOW_DEVICE_CUDA
#include "tf_ops/core/cuda_launch.h"
#else
#include "tf_ops/core/cpu_executor.h"
#endif

namespace voxelflow {

#ifdef VOXELFLOW_DEVICE_CUDA
using Executor = CudaExecutor;
#else
using Executor = CpuExecutor;
#endif

}  // namespace voxelflow
