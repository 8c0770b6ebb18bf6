// The inner loop of a kernel map on the CPU: a merge join of two ascending lists of keys.
#pragma once

#include <cstdint>

namespace voxelflow {

// A join may read this many entries past the end of its lists, and write as many past its pairs.
inline constexpr int64_t kJoinSlack = 16;
inline constexpr int kMaxJoinRun = 3;

inline uint64_t PackPair(uint64_t key_rank, uint64_t query_rank) {
  return query_rank << 32 | key_rank;
}

struct KeyJoin {
  // Followed by kJoinSlack times INT64_MAX.
  const int64_t* keys;
  int64_t key_count;
  const int64_t* queries;
  int64_t begin, end, shift;
  // From 1 to kMaxJoinRun.
  int run;
};

// For each t under `run`, lists the packed (j, i) with keys[j] == queries[i] + shift + t at
// pairs + t*capacity, and their number in counts[t].
void JoinKeys(const KeyJoin& join, uint64_t* pairs, int64_t capacity, int64_t* counts);

}  // namespace voxelflow
