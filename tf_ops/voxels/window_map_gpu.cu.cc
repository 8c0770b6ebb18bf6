// A warp searches one column of the windows of 32 targets. It does so twice, to count its pairs and
// to write them, which needs no table of every offset of every target.
#include "tf_ops/core/cuda_launch.h"
#include "tf_ops/voxels/window_map.h"

namespace voxelflow {
namespace {

constexpr int kThreads = 128;

// `starts` is `[offsets, warps]`: first the counts, then their running sums.
template <bool kWrites>
__global__ void __launch_bounds__(kThreads)
    SearchKernel(GridIndex source, SortedVoxels target, Window window, int64_t* starts,
                 MapArrays map) {
  const int64_t warps = CeilDiv(target.rows, kWarpSize);
  const unsigned blocks_a_column = static_cast<unsigned>(CeilDiv(target.rows, kThreads));
  const int64_t rank = int64_t{blockIdx.x % blocks_a_column} * kThreads + threadIdx.x;
  const int64_t warp = rank / kWarpSize;
  if (warp >= warps) return;
  const unsigned lane = threadIdx.x % kWarpSize;
  const Voxel voxel = target.AtRank(Smaller(rank, target.rows - 1));
  SearchColumn(source, window, voxel, blockIdx.x / blocks_a_column, [&](int offset, int64_t found) {
    const bool is_pair = found >= 0 && rank < target.rows;
    const unsigned pairs = __ballot_sync(kWholeWarp, is_pair);
    int64_t& start = starts[offset * warps + warp];
    if (!kWrites && lane == 0) start = __popc(pairs);
    if (kWrites && is_pair) {
      const int64_t pair = start + __popc(pairs & ((1u << lane) - 1));
      map.source_ranks[pair] = static_cast<uint32_t>(found);
      map.target_ranks[pair] = static_cast<uint32_t>(rank);
    }
  });
}

}  // namespace

void BuildKernelMap(CudaExecutor& executor, OpCall& call) {
  const MapRequest request = MapRequest::Read(executor, call);
  const IndexedGrid source = IndexGrid(executor, request.source);
  const SortedVoxels target = request.target;
  const int64_t offsets = request.window.offsets(), warps = CeilDiv(target.rows, kWarpSize);
  const int64_t blocks = offsets / request.window.axes[2].size * CeilDiv(target.rows, kThreads);
  const auto memory = executor.Allocate<int64_t>(offsets * warps + 1);
  int64_t* const starts = memory.get();
  CheckCuda(cudaMemsetAsync(starts + offsets * warps, 0, sizeof(int64_t), StreamOf(executor)),
            "set memory");
  Launch(executor, SearchKernel<false>, blocks, kThreads, source.index, target, request.window,
         starts, MapArrays{});
  executor.ExclusiveScan(starts, offsets * warps + 1, starts);
  int64_t* const splits = call.output<int64_t>("offset_splits");
  executor.ForEach(offsets + 1,
                   [=] VF_HOST_DEVICE(int64_t offset) { splits[offset] = starts[offset * warps]; });
  const MapArrays map = MapArrays::Allocate(call, executor.Read(splits + offsets));
  Launch(executor, SearchKernel<true>, blocks, kThreads, source.index, target, request.window,
         starts, map);
}

}  // namespace voxelflow
