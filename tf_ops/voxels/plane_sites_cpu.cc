// A plane is the voxels of one sample and one x. The sites of an output plane come from a few input
// planes. Marking them in a bitmap merges repeats, and reading it back gives them in order.
#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "tf_ops/core/cpu_executor.h"
#include "tf_ops/voxels/reach.h"

namespace voxelflow {
namespace {

// Wider windows are quicker one axis at a time.
constexpr int64_t kMaxSites = 1024;
constexpr int64_t kVisitsATask = 4096;

// Up to 64 sites along z, from `first` on.
struct Run {
  Voxel first;
  uint64_t bits;
};

// Calls visit(place) for each set bit, lowest first.
template <typename Visit>
void ForEachBit(uint64_t bits, Visit visit) {
  for (; bits != 0; bits &= bits - 1) visit(__builtin_ctzll(bits));
}

struct PlaneShape {
  int64_t low_y, low_z, lines, words_a_line;

  int64_t words() const { return lines * words_a_line; }
  // The flags that reading a plane looks at, eight at a time.
  int64_t flag_groups() const { return CeilDiv(words(), 64 * 8); }
};

// A bit a cell, a bit a word in use and a flag for 64 words, so that empty space is skipped.
class PlaneBitmap {
 public:
  PlaneBitmap() = default;

  PlaneBitmap(CpuExecutor& executor, const PlaneShape& shape) : shape_(shape) {
    const int64_t groups = shape.flag_groups(), size = shape.words() + 9 * groups;
    memory_ = executor.Allocate<uint64_t>(size);
    std::fill_n(memory_.get(), size, 0);
    used_ = memory_.get() + shape.words();
    flags_ = reinterpret_cast<uint8_t*>(used_ + 8 * groups);
  }

  bool is_allocated() const { return used_ != nullptr; }

  void Mark(const Voxel* voxel, const Voxel* end, const AxisReach along_y,
            const AxisReach along_z) {
    const PlaneShape shape = shape_;
    uint64_t *const words = memory_.get(), *const used = used_;
    uint8_t* const flags = flags_;
    const int64_t most_lines = along_y.most_sites();
    for (; voxel < end; ++voxel) {
      const Progression y = along_y.From((*voxel)[2]), z = along_z.From((*voxel)[3]);
      if (y.count == 0) continue;
      const auto mark = [&](int64_t word_in_line, uint64_t bits) {
        // Marking the last line again is quicker than an unpredictable number of steps.
        for (int64_t i = 0; i < most_lines; ++i) {
          const int64_t line = y.first + Smaller(i, y.count - 1) * y.step - shape.low_y;
          const int64_t word = line * shape.words_a_line + word_in_line;
          words[word] |= bits;
          used[word >> 6] |= uint64_t{1} << (word & 63);
          flags[word >> 6] = 1;
        }
      };
      for (int64_t cell = z.first - shape.low_z, left = z.count; left > 0;) {
        const int64_t count = z.step == 1 ? Smaller(left, 64 - (cell & 63)) : 1;
        mark(cell >> 6, ~uint64_t{0} >> (64 - count) << (cell & 63));
        cell += count * z.step, left -= count;
      }
    }
  }

  // Moves the marks into `runs`, and gives their number.
  int64_t Drain(int32_t sample, int32_t x, std::vector<Run>& runs) {
    const PlaneShape shape = shape_;
    int64_t count = 0;
    const auto take = [&](uint32_t word) {
      const uint32_t width = shape.words_a_line;
      const int32_t y = shape.low_y + word / width, z = shape.low_z + int64_t{word % width} * 64;
      const uint64_t bits = std::exchange(memory_.get()[word], 0);
      runs.push_back({{sample, x, y, z}, bits});
      count += __builtin_popcountll(bits);
    };
    for (int64_t first = 0, end = 8 * shape.flag_groups(); first < end; first += 8) {
      uint64_t flags;
      std::memcpy(&flags, flags_ + first, 8);
      if (flags == 0) continue;
      std::memset(flags_ + first, 0, 8);
      ForEachBit(flags, [&](int bit) {
        const int64_t at = first + bit / 8;
        ForEachBit(std::exchange(used_[at], 0), [&](int word) { take(at * 64 + word); });
      });
    }
    return count;
  }

 private:
  PlaneShape shape_;
  Scratch<uint64_t> memory_;
  uint64_t* used_ = nullptr;
  uint8_t* flags_ = nullptr;
};

// Where each plane begins, and then the count. Empty unless the rows ascend by plane.
std::vector<int32_t> PlaneStarts(const Voxels& from) {
  std::vector<int32_t> starts = {0};
  int64_t plane = from.rows[0].Pair(0);
  for (int64_t row = 1; row < from.count; ++row) {
    const int64_t next = from.rows[row].Pair(0);
    if (next == plane) continue;
    if (next < plane) return {};
    starts.push_back(row);
    plane = next;
  }
  starts.push_back(from.count);
  return starts;
}

// Numbers the planes of a box in order.
struct PlaneKeys {
  VoxelBounds bounds;

  int64_t width() const { return int64_t{bounds.high[1]} - bounds.low[1] + 1; }
  uint64_t Of(int64_t sample, int64_t x) const {
    return (sample - bounds.low[0]) * width() + x - bounds.low[1];
  }
  int bits() const { return BitsFor(Of(bounds.high[0], bounds.high[1])); }
  int32_t Sample(uint64_t key) const { return bounds.low[0] + key / width(); }
  int32_t X(uint64_t key) const { return bounds.low[1] + static_cast<int64_t>(key % width()); }
};

Scratch<Voxel> SortedByPlane(CpuExecutor& executor, const Voxels from) {
  const auto key_memory = executor.Allocate<uint64_t>(2 * from.count);
  const auto order = executor.Allocate<int32_t>(from.count);
  uint64_t* const keys = key_memory.get();
  const PlaneKeys planes = {from.bounds};
  executor.ForEach(from.count,
                   [=](int64_t i) { keys[i] = planes.Of(from.rows[i][0], from.rows[i][1]); });
  executor.Sort(keys, from.count, planes.bits(), keys + from.count, order.get());
  Scratch<Voxel> sorted = executor.Allocate<Voxel>(from.count);
  executor.ForEach(from.count, [&](int64_t i) { sorted.get()[i] = from.rows[order.get()[i]]; });
  return sorted;
}

// Each output plane with each input plane that reaches it, sorted by the output.
struct Visits {
  std::vector<uint64_t> outputs;
  std::vector<int32_t> inputs;
};

Visits ListVisits(CpuExecutor& executor, const Voxel* rows, const std::vector<int32_t>& starts,
                  const AxisReach& along_x, const PlaneKeys& planes) {
  Visits listed;
  for (size_t plane = 0; plane + 1 < starts.size(); ++plane) {
    const Voxel& voxel = rows[starts[plane]];
    const Progression x = along_x.From(voxel[1]);
    for (int64_t i = 0; i < x.count; ++i) {
      listed.outputs.push_back(planes.Of(voxel[0], x.first + i * x.step));
      listed.inputs.push_back(plane);
    }
  }
  Visits sorted = listed;
  executor.Sort(listed.outputs.data(), listed.outputs.size(), planes.bits(), sorted.outputs.data(),
                sorted.inputs.data());
  for (int32_t& input : sorted.inputs) input = listed.inputs[input];
  return sorted;
}

// Where each task's visits begin, and then their number. No output plane has two tasks.
std::vector<size_t> TaskStarts(const Visits& visits, const std::vector<int32_t>& starts) {
  std::vector<size_t> tasks = {0};
  int64_t work = 0;
  for (size_t i = 0; i < visits.inputs.size(); ++i) {
    if (work >= kVisitsATask && visits.outputs[i] != visits.outputs[i - 1]) {
      tasks.push_back(i);
      work = 0;
    }
    work += starts[visits.inputs[i] + 1] - starts[visits.inputs[i]];
  }
  tasks.push_back(visits.inputs.size());
  return tasks;
}

}  // namespace

bool SitesByPlane(CpuExecutor& executor, Voxels from, const Reach& reach, const VoxelBounds& bounds,
                  const AllocateVoxels& allocate) {
  const int64_t most = reach.most_sites() * from.count;
  if (bounds.is_empty() || reach.most_sites() > kMaxSites || most >= kRowLimit) return false;
  const KeySpace space = KeySpace::Of(bounds, "the output");
  const PlaneShape shape = {space.low[2], space.low[3], space.size[2], CeilDiv(space.size[3], 64)};
  // Memory and time must follow the voxels, not their box.
  const int64_t most_planes =
      Smaller(space.size[0] * space.size[1], from.count * reach.x.most_sites());
  if (shape.words() > 2 * most || most_planes * shape.flag_groups() > 16 * most) return false;

  Scratch<Voxel> sorted;
  std::vector<int32_t> starts = PlaneStarts(from);
  if (starts.empty()) {
    sorted = SortedByPlane(executor, from);
    from.rows = sorted.get();
    starts = PlaneStarts(from);
  }
  const PlaneKeys planes = {bounds};
  const Visits visits = ListVisits(executor, from.rows, starts, reach.x, planes);
  const std::vector<size_t> tasks = TaskStarts(visits, starts);

  std::vector<PlaneBitmap> bitmaps(executor.num_threads());
  std::vector<std::vector<Run>> found(tasks.size() - 1);
  std::vector<int64_t> before(tasks.size());
  executor.ParallelFor(found.size(), [&](int64_t task, int worker) {
    PlaneBitmap& bitmap = bitmaps[worker];
    if (!bitmap.is_allocated()) bitmap = PlaneBitmap(executor, shape);
    std::vector<Run> runs;
    runs.reserve(Smaller(most, 2 * kVisitsATask));
    int64_t count = 0;
    for (size_t i = tasks[task], end = tasks[task + 1]; i < end; ++i) {
      const int32_t* const input = &starts[visits.inputs[i]];
      bitmap.Mark(from.rows + input[0], from.rows + input[1], reach.y, reach.z);
      const uint64_t key = visits.outputs[i];
      if (i + 1 < end && visits.outputs[i + 1] == key) continue;
      count += bitmap.Drain(planes.Sample(key), planes.X(key), runs);
    }
    before[task] = count;
    found[task] = std::move(runs);
  });
  executor.ExclusiveScan(before.data(), before.size(), before.data());
  Voxel* const sites = allocate(before.back());
  executor.ParallelFor(found.size(), [&](int64_t task, int) {
    Voxel* next = sites + before[task];
    for (const Run run : found[task]) {
      const Voxel& first = run.first;
      ForEachBit(run.bits, [&](int z) { *next++ = {first[0], first[1], first[2], first[3] + z}; });
    }
  });
  return true;
}

}  // namespace voxelflow
