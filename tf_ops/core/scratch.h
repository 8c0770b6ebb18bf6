// Temporary memory, borrowed from the framework's allocator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tf_ops/core/error.h"

namespace voxelflow {

inline constexpr size_t kScratchAlignment = 64;

class Allocator {
 public:
  // Aligned to kScratchAlignment; null if there is no room.
  virtual void* Allocate(size_t bytes) = 0;
  virtual void Free(void* memory) = 0;

 protected:
  ~Allocator() = default;
};

// An uninitialised array on the executor's device. On the GPU it may go out of scope while
// kernels that use it are still queued, because memory is reused in stream order.
template <typename T>
class Scratch {
 public:
  Scratch() = default;

  Scratch(Allocator& allocator, int64_t count) : memory_(nullptr, Release{&allocator}) {
    if (count == 0) return;
    if (static_cast<uint64_t>(count) <= (uint64_t{1} << 60) / sizeof(T)) {
      memory_.reset(static_cast<T*>(allocator.Allocate(count * sizeof(T))));
    }
    if (!memory_) {
      throw Error(ErrorCode::kResourceExhausted, "out of memory for ", count, " temporaries of ",
                  sizeof(T), " bytes");
    }
  }

  T* get() const { return memory_.get(); }

 private:
  struct Release {
    Allocator* allocator;
    void operator()(T* memory) const { allocator->Free(memory); }
  };
  std::unique_ptr<T, Release> memory_;
};

}  // namespace voxelflow
