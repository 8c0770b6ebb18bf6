#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace voxelflow {

// A large tensor is freshly mapped, and faulting it in 4 KB at a time takes longer than most
// kernels do. Linux often gives huge pages only on request, so this asks, as NumPy does. Returns
// `memory`.
inline void* WithHugePages(void* memory, size_t bytes) {
  constexpr uintptr_t kHugePage = uintptr_t{2} << 20;
  if (memory != nullptr && bytes >= 2 * kHugePage) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(memory);
    const uintptr_t begin = (address + kHugePage - 1) / kHugePage * kHugePage;
    const uintptr_t end = (address + bytes) / kHugePage * kHugePage;
    madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
  }
  return memory;
}

}  // namespace voxelflow
