// Between channels first and channels last, for elements of 2, 4 or 8 bytes.
#pragma once

#include <cstdint>

#include "tf_ops/core/op_call.h"

namespace voxelflow {

struct Matrices {
  int64_t count, rows, columns;
  int element_bytes;
};

void Transpose(CpuExecutor& executor, Matrices shape, const void* from, void* to);
void Transpose(CudaExecutor& executor, Matrices shape, const void* from, void* to);

struct TransposeHints {
  // If given, the columns of `from` that are not marked here may be left out.
  const bool* wanted = nullptr;
  // Whether to write past the cache, which saves reading the lines of `to` first.
  bool stream = false;
};

// One matrix, on the calling thread, which may also have elements of 16 bytes. The pitches are the
// elements from one row to the next.
void TransposeBlock(Matrices shape, const void* from, int64_t from_pitch, void* to,
                    int64_t to_pitch, TransposeHints hints = {});

template <typename Body>
void WithElementBits(int bytes, Body body) {
  bytes == 2 ? body(uint16_t{}) : bytes == 4 ? body(uint32_t{}) : body(uint64_t{});
}

}  // namespace voxelflow
