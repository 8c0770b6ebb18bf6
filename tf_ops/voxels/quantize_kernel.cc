#include "tf_ops/voxels/quantize.h"

#include <array>

#include "tf_ops/voxels/group.h"
#include "tf_ops/voxels/sorted_grid.h"
#include "tf_ops/voxels/survey.h"

namespace voxelflow {
namespace {

#ifdef VOXELFLOW_DEVICE_CUDA
template <typename T>
Survey LocatePoints(CudaExecutor& executor, const PointsToLocate<T> points, Voxel* voxels) {
  return SurveyRows(executor, points.layout.rows, [=] VF_HOST_DEVICE(int64_t row, Survey& survey) {
    points.Visit(row, points.layout.SampleOf(row), Frame<T>::Load(points.frame), voxels, survey);
  });
}
#endif

// Repeats one point's work on the host, to say what was wrong with it.
template <typename T>
[[noreturn]] void RefusePoint(Executor& executor, const PointsToLocate<T>& points, int64_t row) {
  std::array<int64_t, kFrameSize> words;
  for (int i = 0; i < kFrameSize; ++i) words[i] = executor.Read(points.frame + i);
  const auto frame = Frame<T>::Load(words.data());
  const auto text = [](Point<T> p) { return Concat("(", p.x, ", ", p.y, ", ", p.z, ")"); };
  Require(frame.is_valid(), "voxel_size must be positive, and it and origin finite in the points' ",
          "type, got ", text(frame.voxel_size), " and ", text(frame.origin));
  T entries[4] = {};
  for (int i = 0; i < points.columns; ++i) {
    entries[i] = executor.Read(points.data + row * points.columns + i);
  }
  Voxel voxel;
  Survey survey = Survey::Empty();
  const PointFault fault = points.Locate(entries, 0, frame, voxel, survey);
  Require(fault != PointFault::kBatchIndex,
          "points with four columns must start with a whole batch ", "index from 0, got ",
          entries[0], " in row ", row);
  const T* xyz = entries + points.columns - 3;
  const std::string point = Concat(text({xyz[0], xyz[1], xyz[2]}), " in row ", row);
  Require(fault != PointFault::kTooCoarse, "points has ", point, ", where float32 values are ",
          "further apart than the voxel_size ", text(frame.voxel_size),
          ": use float64. If they were, pass autocast=False to the model that receives them");
  Refuse("points must give coordinates within +-2^30, but ", point, " does not at the voxel_size ",
         text(frame.voxel_size));
}

template <typename T>
Survey Locate(Executor& executor, const OpCall& call, const CloudLayout& layout, Voxel* voxels) {
  const PointsToLocate<T> points = {
      layout, call.input<T>("points"), static_cast<int>(call.size("columns")),
      call.input<int64_t>("frame"), call.attributes().Bool("crop") ? ReadBounds(call) : Extent{}};
  const Survey survey = LocatePoints(executor, points, voxels);
  if (!survey.is_good()) RefusePoint(executor, points, survey.first_bad);
  return survey;
}

}  // namespace

void QuantizePoints(Executor& executor, OpCall& call) {
  const CloudLayout layout = ReadCloudLayout(executor, call, kQuantizedPoints);
  const auto voxels = executor.Allocate<Voxel>(layout.rows);
  const bool is_float = call.tensor("points").dtype == DType::kFloat32;
  const Survey survey =
      (is_float ? Locate<float> : Locate<double>)(executor, call, layout, voxels.get());
  RequireInside(survey.bounds, ReadBounds(call), "points");

  VoxelBounds samples = VoxelBounds::Empty();
  if (survey.largest >= 0 && call.size("columns") == 4) samples.Add({survey.largest, 0, 0, 0});
  call.output<uint8_t>("counted", {BatchSizeFor(samples, call.size("batch_size"), "points")});

  int64_t count = 0;
  uint32_t* splits = nullptr;
  const auto allocate = [&](int64_t groups) {
    count = groups;
    splits = call.output<uint32_t>("splits", {count + 1});
    return GroupArrays{OutputVoxels(call, "indices", count), splits};
  };
  uint32_t* const members = call.output<uint32_t>("members", {layout.rows});
  GroupVoxels(executor, voxels.get(),
              {layout.rows, survey.count, KeySpace::Of(survey.bounds, "points"), allocate, members,
               reinterpret_cast<uint32_t*>(call.output<int32_t>("inverse"))});
  int32_t* const first = call.output<int32_t>("index", {count});
  int32_t* const counts = call.output<int32_t>("counts", {count});
  executor.ForEach(count, [=] VF_HOST_DEVICE(int64_t voxel) {
    first[voxel] = static_cast<int32_t>(members[splits[voxel]]);
    counts[voxel] = static_cast<int32_t>(splits[voxel + 1] - splits[voxel]);
  });
}

}  // namespace voxelflow
