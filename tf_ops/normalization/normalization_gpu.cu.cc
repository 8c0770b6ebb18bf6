// One block a chunk. A thread keeps a few neighbouring channels, and walks down the chunk's rows.
#include <cstdint>

#include "tf_ops/core/cuda_launch.h"
#include "tf_ops/normalization/normalization.h"

namespace voxelflow {
namespace {

constexpr int kThreads = 256;
constexpr int kWide = 4;

// Channels that move in one instruction.
template <typename T, int kWidth>
struct alignas(Smaller<size_t>(sizeof(T) * kWidth, 16)) Pack {
  T channels[kWidth];
};

template <int kWidth, typename T>
__device__ void Load(const T* from, Accumulator<T> (&to)[kWidth]) {
  const Pack<T, kWidth> pack = *reinterpret_cast<const Pack<T, kWidth>*>(from);
  for (int i = 0; i < kWidth; ++i) to[i] = Widen(pack.channels[i]);
}

template <int kWidth, typename T>
__device__ void Store(const Accumulator<T> (&from)[kWidth], T* to) {
  Pack<T, kWidth> pack;
  for (int i = 0; i < kWidth; ++i) pack.channels[i] = Narrow<T>(from[i]);
  *reinterpret_cast<Pack<T, kWidth>*>(to) = pack;
}

// The block's threads form `lanes` rows of `columns` packs; a few may be left over.
template <int kWidth>
struct Place {
  __device__ explicit Place(const RowChunks& chunks)
      : chunks(chunks),
        chunk(chunks.At(blockIdx.x)),
        columns(Smaller<int64_t>(chunks.channels / kWidth, kThreads)),
        lanes(kThreads / columns),
        lane(threadIdx.x / columns) {}

  // Calls body(channel, active) equally often in every thread, so that it may hold barriers.
  template <typename Body>
  __device__ void ForEachPack(Body body) const {
    if (chunk.empty()) return;
    for (int64_t first = 0; first < chunks.channels; first += columns * kWidth) {
      const int64_t channel = first + threadIdx.x % columns * kWidth;
      body(channel, lane < lanes && channel < chunks.channels);
    }
  }

  template <typename Body>
  __device__ void ForEachRow(int64_t channel, Body body) const {
#pragma unroll 2
    for (int64_t position = chunk.begin + lane; position < chunk.end; position += lanes) {
      body(chunks.offset(position) + channel);
    }
  }

  // Adds up the lanes' sums, and stores them.
  template <typename U>
  __device__ void Finish(const U (&terms)[kWidth], const U (&products)[kWidth], int64_t channel,
                         bool active, ChunkSums<U> sums) const {
    __shared__ U shared[2 * kWidth][kThreads];
    for (int i = 0; i < kWidth; ++i) {
      shared[i][threadIdx.x] = terms[i];
      shared[kWidth + i][threadIdx.x] = products[i];
    }
    for (int left = lanes; left > 1; left = (left + 1) / 2) {
      __syncthreads();
      if (lane >= left / 2) continue;
      const int other = threadIdx.x + (left + 1) / 2 * columns;
      for (int i = 0; i < 2 * kWidth; ++i) shared[i][threadIdx.x] += shared[i][other];
    }
    for (int i = 0; i < kWidth && active && lane == 0; ++i) {
      sums.terms[blockIdx.x * chunks.channels + channel + i] = shared[i][threadIdx.x];
      sums.products[blockIdx.x * chunks.channels + channel + i] = shared[kWidth + i][threadIdx.x];
    }
    __syncthreads();
  }

  RowChunks chunks;
  Chunk chunk;
  int columns, lanes, lane;
};

template <typename U, int kWidth>
struct Coefficients {
  template <typename T>
  __device__ Coefficients(const Normalization<T>& norm, int64_t slot, int64_t channel) {
    for (int i = 0; i < kWidth; ++i) {
      mean[i] = norm.mean[slot + channel + i];
      scale[i] = norm.scale[slot + channel + i];
      beta[i] = norm.beta[channel + i];
    }
  }

  __device__ U Apply(U value, int i) const { return std::fma(value - mean[i], scale[i], beta[i]); }

  U mean[kWidth], scale[kWidth], beta[kWidth];
};

template <typename T, int kWidth, typename U = Accumulator<T>>
__global__ void __launch_bounds__(kThreads)
    SumDeviationsKernel(RowChunks chunks, const T* values, U* centers, ChunkSums<U> sums) {
  const Place<kWidth> place(chunks);
  place.ForEachPack([&](int64_t channel, bool active) {
    U terms[kWidth] = {}, products[kWidth] = {};
    if (active) {
      U center[kWidth];
      for (int i = 0; i < kWidth; ++i) {
        center[i] = CenterOf(chunks, place.chunk, values + channel + i);
        if (place.lane == 0) centers[blockIdx.x * chunks.channels + channel + i] = center[i];
      }
      place.ForEachRow(channel, [&](int64_t at) {
        U value[kWidth];
        Load(values + at, value);
        for (int i = 0; i < kWidth; ++i) {
          const U deviation = value[i] - center[i];
          terms[i] += deviation;
          products[i] = std::fma(deviation, deviation, products[i]);
        }
      });
    }
    place.Finish(terms, products, channel, active, sums);
  });
}

template <typename T, int kWidth, typename U = Accumulator<T>>
__global__ void __launch_bounds__(kThreads)
    NormalizeKernel(RowChunks chunks, Normalization<T> norm, const T* residual, T* outputs) {
  const Place<kWidth> place(chunks);
  place.ForEachPack([&](int64_t channel, bool active) {
    if (!active) return;
    const Coefficients<U, kWidth> affine(norm, place.chunk.sample * chunks.channels, channel);
    place.ForEachRow(channel, [&](int64_t at) {
      U value[kWidth], added[kWidth] = {};
      Load(norm.values + at, value);
      if (residual) Load(residual + at, added);
      for (int i = 0; i < kWidth; ++i) {
        value[i] = affine.Apply(value[i], i) + added[i];
        if (norm.relu && value[i] < 0) value[i] = 0;
      }
      Store(value, outputs + at);
    });
  });
}

template <typename T, int kWidth, typename U = Accumulator<T>>
__global__ void __launch_bounds__(kThreads)
    SumGradientsKernel(RowChunks chunks, Normalization<T> norm, Upstream<T> upstream, T* passed,
                       ChunkSums<U> sums) {
  const Place<kWidth> place(chunks);
  place.ForEachPack([&](int64_t channel, bool active) {
    U terms[kWidth] = {}, products[kWidth] = {};
    if (active) {
      const Coefficients<U, kWidth> affine(norm, place.chunk.sample * chunks.channels, channel);
      place.ForEachRow(channel, [&](int64_t at) {
        U value[kWidth], grad[kWidth], output[kWidth] = {};
        Load(norm.values + at, value);
        Load(upstream.grad + at, grad);
        if (upstream.outputs) Load(upstream.outputs + at, output);
        for (int i = 0; i < kWidth; ++i) {
          if (!upstream.outputs) output[i] = affine.Apply(value[i], i);
          if (norm.relu && !(output[i] > 0)) grad[i] = 0;
          terms[i] += grad[i];
          products[i] = std::fma(grad[i], value[i] - affine.mean[i], products[i]);
        }
        if (passed) Store(grad, passed + at);
      });
    }
    place.Finish(terms, products, channel, active, sums);
  });
}

template <typename T, int kWidth, typename U = Accumulator<T>>
__global__ void __launch_bounds__(kThreads)
    SpreadGradientsKernel(RowChunks chunks, Normalization<T> norm, const T* grad_outputs,
                          ThroughMoments<U> through, T* grad_values) {
  const Place<kWidth> place(chunks);
  place.ForEachPack([&](int64_t channel, bool active) {
    if (!active) return;
    const int64_t slot = place.chunk.sample * chunks.channels;
    const Coefficients<U, kWidth> affine(norm, slot, channel);
    U slope[kWidth] = {}, shift[kWidth] = {};
    if (through.slope) {
      Load(through.slope + slot + channel, slope);
      Load(through.shift + slot + channel, shift);
    }
    place.ForEachRow(channel, [&](int64_t at) {
      U value[kWidth], grad[kWidth];
      Load(norm.values + at, value);
      Load(grad_outputs + at, grad);
      for (int i = 0; i < kWidth; ++i) {
        if (norm.relu && !(affine.Apply(value[i], i) > 0)) grad[i] = 0;
        const U indirect =
            through.slope ? std::fma(value[i] - affine.mean[i], slope[i], shift[i]) : 0;
        grad[i] = std::fma(grad[i], affine.scale[i], indirect);
      }
      Store(grad, grad_values + at);
    });
  });
}

// Whether these [M,C] tensors can move in wide packs.
template <typename... T>
bool FitsPacks(const RowChunks& chunks, const T*... tensors) {
  return chunks.channels % kWide == 0 && ((reinterpret_cast<uintptr_t>(tensors) % 16 == 0) && ...);
}

int64_t Blocks(const RowChunks& chunks) {
  return chunks.rows > 0 && chunks.channels > 0 ? chunks.count() : 0;
}

}  // namespace

template <typename T>
int64_t RowPasses<CudaExecutor, T>::ChunkRows(int64_t channels) {
  return Larger<int64_t>(8192 / Larger<int64_t>(channels, 4), 32);
}

template <typename T>
void RowPasses<CudaExecutor, T>::SumDeviations(CudaExecutor& executor, const RowChunks& chunks,
                                               const T* values, U* centers, ChunkSums<U> sums) {
  const bool wide = FitsPacks(chunks, values);
  Launch(executor, wide ? &SumDeviationsKernel<T, kWide> : &SumDeviationsKernel<T, 1>,
         Blocks(chunks), kThreads, chunks, values, centers, sums);
}

template <typename T>
void RowPasses<CudaExecutor, T>::Normalize(CudaExecutor& executor, const RowChunks& chunks,
                                           const Normalization<T>& norm, const T* residual,
                                           T* outputs) {
  const bool wide = FitsPacks(chunks, norm.values, residual, outputs);
  Launch(executor, wide ? &NormalizeKernel<T, kWide> : &NormalizeKernel<T, 1>, Blocks(chunks),
         kThreads, chunks, norm, residual, outputs);
}

template <typename T>
void RowPasses<CudaExecutor, T>::SumGradients(CudaExecutor& executor, const RowChunks& chunks,
                                              const Normalization<T>& norm, Upstream<T> upstream,
                                              T* passed, ChunkSums<U> sums) {
  const bool wide = FitsPacks(chunks, norm.values, upstream.grad, upstream.outputs, passed);
  Launch(executor, wide ? &SumGradientsKernel<T, kWide> : &SumGradientsKernel<T, 1>, Blocks(chunks),
         kThreads, chunks, norm, upstream, passed, sums);
}

template <typename T>
void RowPasses<CudaExecutor, T>::SpreadGradients(CudaExecutor& executor, const RowChunks& chunks,
                                                 const Normalization<T>& norm, const T* grad,
                                                 ThroughMoments<U> through, T* grad_values) {
  const bool wide = FitsPacks(chunks, norm.values, grad, grad_values);
  Launch(executor, wide ? &SpreadGradientsKernel<T, kWide> : &SpreadGradientsKernel<T, 1>,
         Blocks(chunks), kThreads, chunks, norm, grad, through, grad_values);
}

template struct RowPasses<CudaExecutor, float>;
template struct RowPasses<CudaExecutor, double>;
template struct RowPasses<CudaExecutor, BFloat16>;
template struct RowPasses<CudaExecutor, Float16>;

}  // namespace voxelflow
