// Each allocation starts as garbage, lies between forbidden pages, has marked bytes up to those
// pages, and is unreadable while no kernel runs.
#include <cuda_runtime.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <map>
#include <mutex>

namespace {

constexpr size_t kCapacity = size_t{1} << 30;
// Less than CUDA's own, so that a read just past the end meets the forbidden page.
constexpr size_t kAlignment = 32;
// As a float this is 3.4e38, and as an index it is far out of range.
constexpr char kGarbage = 0x7f;

const size_t kPage = sysconf(_SC_PAGESIZE);

struct Allocation {
  char *pages, *data;
  size_t page_bytes, bytes;

  bool MarksIntact() const {
    const auto is_mark = [](char byte) { return byte == kGarbage; };
    return std::all_of(pages, data, is_mark) &&
           std::all_of(data + bytes, pages + page_bytes, is_mark);
  }
};

std::mutex device_mutex;
std::map<void*, Allocation> allocations;
size_t bytes_in_use = 0;
std::atomic<int> waits{0};

size_t RoundUp(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

cudaError_t emulation::OnDevice(const std::function<void()>& work) {
  const std::lock_guard<std::mutex> lock(device_mutex);
  for (auto& [_, block] : allocations)
    mprotect(block.pages, block.page_bytes, PROT_READ | PROT_WRITE);
  // TensorFlow's threads flush subnormal numbers to zero, and a GPU does not.
  std::fenv_t callers;
  std::fegetenv(&callers);
  std::fesetenv(FE_DFL_ENV);
  work();
  std::fesetenv(&callers);
  bool intact = true;
  for (auto& [_, block] : allocations) {
    intact &= block.MarksIntact();
    mprotect(block.pages, block.page_bytes, PROT_NONE);
  }
  return intact ? cudaSuccess : cudaErrorIllegalAddress;
}

cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t) {
  const std::lock_guard<std::mutex> lock(device_mutex);
  if (bytes > kCapacity - bytes_in_use) return cudaErrorMemoryAllocation;
  const size_t page_bytes = RoundUp(bytes, kPage);
  void* mapped =
      mmap(nullptr, page_bytes + 2 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return cudaErrorMemoryAllocation;
  char* const pages = static_cast<char*>(mapped) + kPage;
  mprotect(pages, page_bytes, PROT_READ | PROT_WRITE);
  memset(pages, kGarbage, page_bytes);
  mprotect(pages, page_bytes, PROT_NONE);
  char* const data = pages + page_bytes - RoundUp(bytes, kAlignment);
  bytes_in_use += bytes;
  allocations[*memory = data] = {pages, data, page_bytes, bytes};
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t) {
  const std::lock_guard<std::mutex> lock(device_mutex);
  const Allocation block = allocations.at(memory);
  allocations.erase(memory);
  bytes_in_use -= block.bytes;
  munmap(block.pages - kPage, block.page_bytes + 2 * kPage);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t) {
  ++waits;
  return cudaSuccess;
}

// How often kernels have made the host wait for the device.
extern "C" __attribute__((visibility("default"))) int voxelflow_emulated_waits() { return waits; }
