#include "tf_ops/clouds/for_each_row.h"
#include "tf_ops/earth_movers/earth_movers.h"

namespace voxelflow {
namespace {

void CheckSizes(Executor& executor, const CloudLayout a, const CloudLayout b, double tolerance) {
  const double most = kMostPointsOverTolerance * tolerance;
  const int64_t bad = executor.FindFirst(a.batch, [=] VF_HOST_DEVICE(int64_t sample) {
    return a.size(sample) != b.size(sample) || a.size(sample) > most;
  });
  if (bad == a.batch) return;
  const auto memory = executor.Allocate<int64_t>(2);
  int64_t* const sizes = memory.get();
  executor.ForEach(
      2, [=] VF_HOST_DEVICE(int64_t i) { sizes[i] = i == 0 ? a.size(bad) : b.size(bad); });
  const int64_t first = executor.Read(sizes), second = executor.Read(sizes + 1);
  Require(first == second, "xyz1 and xyz2 must have the same number of points, got ", first,
          " and ", second, " in sample ", bad);
  Refuse("tolerance must be at least ", first / kMostPointsOverTolerance, " for ", first,
         " points, got ", tolerance);
}

template <typename T>
void Match(Executor& executor, OpCall& call) {
  const Matching<T> matching = {
      ReadClouds<T>(executor, call, kBidders), ReadClouds<T>(executor, call, kGoods),
      call.attributes().Float("tolerance"), call.output<T>("dist"), call.output<int32_t>("idx")};
  CheckSizes(executor, matching.bidders, matching.goods, matching.tolerance);
  ForEachRow(executor, matching.bidders, [=] VF_HOST_DEVICE(int64_t, int64_t row, bool) {
    matching.dist[row] = 0;
    matching.idx[row] = -1;
  });
  if (matching.bidders.rows > 0) FindMatching(executor, matching);
}

}  // namespace

void EarthMoversMatch(Executor& executor, OpCall& call) {
  WithPositionType(call.tensor("xyz1").dtype,
                   [&](auto type) { Match<decltype(type)>(executor, call); });
}

}  // namespace voxelflow
