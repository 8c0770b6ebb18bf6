// Runs a Survey over rows, on the device that the including file is compiled for.
#pragma once

#include <vector>

#include "tf_ops/core/executor.h"
#include "tf_ops/voxels/voxel.h"

namespace voxelflow {

#ifdef VOXELFLOW_DEVICE_CUDA

inline constexpr int kSurveyThreads = 256;
inline constexpr int64_t kMaxSurveyBlocks = 512;

template <typename Body>
__global__ void SurveyKernel(int64_t n, Body body, Survey* of_block) {
  __shared__ Survey of_thread[kSurveyThreads];
  Survey survey = Survey::Empty();
  for (int64_t i = GlobalThreadIndex(); i < n; i += int64_t{gridDim.x} * kSurveyThreads) {
    body(i, survey);
  }
  of_thread[threadIdx.x] = survey;
  for (unsigned half = kSurveyThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) of_thread[threadIdx.x].Merge(of_thread[threadIdx.x + half]);
  }
  if (threadIdx.x == 0) of_block[blockIdx.x] = of_thread[0];
}

struct MergeSurveys {
  const Survey* parts;
  __device__ void operator()(int64_t i, Survey& survey) const { survey.Merge(parts[i]); }
};

// Calls body(i, survey) for each i in [0, n), and merges the surveys.
template <typename Body>
Survey SurveyRows(CudaExecutor& executor, int64_t n, Body body) {
  if (n == 0) return Survey::Empty();
  const int64_t blocks = Smaller(CeilDiv(n, kSurveyThreads), kMaxSurveyBlocks);
  const auto memory = executor.Allocate<Survey>(blocks + 1);
  Survey* const parts = memory.get();
  Launch(executor, SurveyKernel<Body>, blocks, kSurveyThreads, n, body, parts);
  if (blocks == 1) return executor.Read(parts);
  Launch(executor, SurveyKernel<MergeSurveys>, 1, kSurveyThreads, blocks, MergeSurveys{parts},
         parts + blocks);
  return executor.Read(parts + blocks);
}

#else

// Merges the surveys that body(begin, end) gives for consecutive ranges of [0, n).
template <typename Body>
Survey SurveyRanges(CpuExecutor& executor, int64_t n, Body body) {
  constexpr int64_t kGrain = 2 * CpuExecutor::kDefaultGrain;
  std::vector<Survey> parts(CeilDiv(n, kGrain));
  executor.ForRanges(n, kGrain,
                     [&](int64_t begin, int64_t end) { parts[begin / kGrain] = body(begin, end); });
  Survey whole = Survey::Empty();
  for (const Survey& part : parts) whole.Merge(part);
  return whole;
}

template <typename Body>
Survey SurveyRows(CpuExecutor& executor, int64_t n, Body body) {
  return SurveyRanges(executor, n, [&](int64_t begin, int64_t end) {
    const Body local = body;
    Survey survey = Survey::Empty();
    for (int64_t i = begin; i < end; ++i) local(i, survey);
    return Survey(survey);
  });
}

#endif

}  // namespace voxelflow
