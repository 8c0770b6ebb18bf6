// Sort-and-unique: the distinct voxels among some, and which of them each one is.
#pragma once

#include <cstdint>
#include <functional>

#include "tf_ops/core/executor.h"
#include "tf_ops/voxels/voxel.h"

namespace voxelflow {

struct GroupArrays {
  // [count]: the distinct voxels, sorted.
  Voxel* voxels;
  // [count + 1]: where each group begins among the members. Null if it is not wanted.
  uint32_t* splits = nullptr;
};

struct Grouping {
  // All but `kept` of the `items` are left out.
  int64_t items, kept;
  KeySpace space;
  // Called once, with the number of groups.
  std::function<GroupArrays(int64_t count)> allocate;
  // Optional, [items]: the items in the order of their groups, then those left out.
  uint32_t* members = nullptr;
  // Optional, [items]: the group of each item, or the bits of -1.
  uint32_t* groups = nullptr;
};

// Calls body(Key{}) with the narrowest type that holds every key, and one more.
template <typename Body>
void WithKeyType(const KeySpace& space, Body body) {
  space.cells() <= UINT32_MAX ? body(uint32_t{}) : body(uint64_t{});
}

// An item that is left out has the key space.cells().
template <typename Key>
void GroupKeys(Executor& executor, const Key* keys, const Grouping& grouping);

// An item that is left out has a negative batch index.
void GroupVoxels(Executor& executor, const Voxel* voxels, const Grouping& grouping);

}  // namespace voxelflow
