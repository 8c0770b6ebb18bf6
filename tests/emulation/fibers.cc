// A block's threads as fibers. Each warp runs ahead as far as it can before the next one starts,
// and warps and lanes take their turns in a changing order, so that a missing barrier shows.
#include <cuda_runtime.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <vector>

namespace {

constexpr int kWarpSize = 32, kMaxThreads = 1024;
// The odd part spreads the stacks over the cache.
constexpr size_t kStackBytes = 128 * 1024 + 320;

enum State { kAtWarpBarrier = 1, kAtBlockBarrier = 2, kFinished = 4 };

struct Fiber {
  jmp_buf resume;
  State state;
  bool created;
  // Exchanges alternate between two buffers, because a lane may begin the next before its
  // neighbours have read this one.
  int exchanges;
};

Fiber fibers[kMaxThreads];
alignas(64) char stacks[kMaxThreads][kStackBytes];
uint64_t exchanged[2][kMaxThreads];
jmp_buf scheduler;
const std::function<void()>* thread_body;
std::minstd_rand shuffler;

void Suspend(State state) {
  fibers[threadIdx.x].state = state;
  if (!_setjmp(fibers[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

void FiberMain() {
  while (true) {
    (*thread_body)();
    Suspend(kFinished);
  }
}

// makecontext only gives a fiber its stack: longjmp switches without a system call.
__attribute__((noinline)) void Resume(int thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return;
  if (fibers[thread].created) _longjmp(fibers[thread].resume, 1);
  fibers[thread].created = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[thread], 0, kStackBytes};
  makecontext(&context, FiberMain, 0);
  setcontext(&context);
}

// Returns the states that the lanes end in. A warp barrier among them is one that others missed.
int RunWarp(int warp, const std::vector<int>& lanes) {
  while (true) {
    int states = 0;
    for (int lane : lanes) {
      const unsigned thread = warp * kWarpSize + lane;
      if (thread >= blockDim.x) continue;
      if (fibers[thread].state != kFinished) Resume(thread);
      states |= fibers[thread].state;
    }
    if (states != kAtWarpBarrier) return states;
  }
}

bool RunBlock(std::vector<int>& warps, std::vector<int>& lanes) {
  for (unsigned thread = 0; thread < blockDim.x; ++thread) {
    fibers[thread].state = kAtBlockBarrier;
    fibers[thread].exchanges = 0;
  }
  for (int states = 0; states != kFinished;) {
    std::shuffle(warps.begin(), warps.end(), shuffler);
    std::shuffle(lanes.begin(), lanes.end(), shuffler);
    states = 0;
    for (int warp : warps) states |= RunWarp(warp, lanes);
    if (states != kAtBlockBarrier && states != kFinished) {
      for (Fiber& fiber : fibers) fiber.created = false;
      return false;
    }
  }
  return true;
}

std::vector<int> Range(int count) {
  std::vector<int> range(count);
  std::iota(range.begin(), range.end(), 0);
  return range;
}

}  // namespace

void __syncthreads() { Suspend(kAtBlockBarrier); }

const uint64_t* emulation::ExchangeInWarp(unsigned mask, uint64_t value) {
  if (mask != ~0u) {
    std::fputs("the emulation supports only whole warps\n", stderr);
    std::abort();
  }
  uint64_t* const values = exchanged[fibers[threadIdx.x].exchanges++ & 1];
  values[threadIdx.x] = value;
  Suspend(kAtWarpBarrier);
  return values + threadIdx.x / kWarpSize * kWarpSize;
}

cudaError_t emulation::RunGrid(unsigned blocks, unsigned threads,
                               const std::function<void()>& thread) {
  if (blocks == 0 || threads == 0 || threads > kMaxThreads) return cudaErrorInvalidConfiguration;
  bool converged = true;
  const cudaError_t error = OnDevice([&] {
    thread_body = &thread;
    gridDim = blocks;
    blockDim = threads;
    std::vector<int> order = Range(blocks), lanes = Range(kWarpSize);
    std::vector<int> warps = Range((threads + kWarpSize - 1) / kWarpSize);
    std::shuffle(order.begin(), order.end(), shuffler);
    for (unsigned i = 0; i < blocks && converged; ++i) {
      blockIdx = order[i];
      converged = RunBlock(warps, lanes);
    }
  });
  return converged ? error : cudaErrorLaunchFailure;
}
