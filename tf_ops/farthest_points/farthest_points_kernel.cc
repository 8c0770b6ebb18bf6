#include "tf_ops/core/executor.h"
#include "tf_ops/farthest_points/farthest_points.h"

namespace voxelflow {
namespace {

template <typename T>
void Sample(Executor& executor, OpCall& call) {
  const FarthestSampling<T> sampling = {ReadClouds<T>(executor, call, kSampledPoints),
                                        call.attributes().Int("k"), call.input<int64_t>("start"),
                                        call.tensor("start").shape.empty(),
                                        call.output<int32_t>("idx")};
  const int64_t bad = executor.FindFirst(sampling.clouds.batch, [=] VF_HOST_DEVICE(int64_t sample) {
    const int64_t start = sampling.start(sample), size = sampling.clouds.size(sample);
    return start < 0 || (size > 0 && start >= size);
  });
  if (bad < sampling.clouds.batch) {
    Refuse("start must be the index of a point in its sample, got ",
           executor.Read(sampling.starts + (sampling.start_is_shared ? 0 : bad)), " for sample ",
           bad);
  }
  SampleFarthest(executor, sampling);
}

}  // namespace

void FarthestPointSample(Executor& executor, OpCall& call) {
  WithPositionType(call.tensor("points").dtype,
                   [&](auto type) { Sample<decltype(type)>(executor, call); });
}

}  // namespace voxelflow
