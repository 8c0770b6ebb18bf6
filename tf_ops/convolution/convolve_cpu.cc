// A task keeps the sums of a tile of output rows and a panel of columns in cache, and goes through
// the offsets in order. Input rows are read where they lie, so nothing is gathered or scattered.
// A sum's order depends on neither the tiles nor the threads.
#define VF_SIMD_WANT_BF16
#include "tf_ops/convolution/convolution.h"
#include "tf_ops/convolution/tiling.h"
#include "tf_ops/core/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/convolution/convolve_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "tf_ops/convolution/register_block-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {
namespace {

// The pairs of one offset within a tile, and what they multiply.
template <typename Sum>
struct Run {
  // Row 0, from the first channel that the panel reads.
  const char* values;
  int64_t row_bytes;
  KernelMapSide input;
  const uint32_t* output_ranks;
  int64_t begin, end;
  // [words, padded width].
  const Sum* weights;
  int64_t words;
  // [tile rows + 1, padded width]. The spare row takes what a block has too many.
  Sum* sums;
  int64_t first_rank, spare_row;

  HWY_INLINE const char* Source(int64_t pair) const {
    return values + input.RowOfRank(input.ranks[pair]) * row_bytes;
  }
};

template <typename W, int kRows, int kVectors, bool kIsFull, bool kPrefetch>
HWY_INLINE void MultiplyBlock(const Run<typename W::Word>& run, int64_t pair) {
  using Word = typename W::Word;
  constexpr int kWidth = kVectors * W::kLanes;
  const char* sources[kRows];
  VF_UNROLLED for (int row = 0; row < kRows; ++row) {
    sources[row] = run.Source(kIsFull ? pair + row : Smaller(pair + row, run.end - 1));
  }
  // One prefetch with each product, since a burst of them would stall the multipliers.
  const char* ahead[8];
  if constexpr (kPrefetch) {
    VF_UNROLLED for (int i = 0; i < 8; ++i) {
      ahead[i] = run.Source(Smaller(pair + 2 * kRows + i % kRows, run.end - 1));
    }
  }
  RegisterBlock<W, kRows, kVectors> block;
  const Word* weights = run.weights;
  const int64_t bytes = run.words * sizeof(Word);
  int64_t at = 0;
  do {
    if constexpr (kPrefetch) hwy::Prefetch(ahead[static_cast<size_t>(at) / sizeof(Word) % 8] + at);
    block.AddProduct([&](int row) VF_ALWAYS_INLINE { return sources[row] + at; }, weights);
    weights += kWidth;
  } while ((at += sizeof(Word)) < bytes);
  block.AddTo([&](int row) VF_ALWAYS_INLINE {
    const bool is_real = kIsFull || pair + row < run.end;
    return run.sums +
           (is_real ? run.output_ranks[pair + row] - run.first_rank : run.spare_row) * kWidth;
  });
}

template <typename W, int kVectors>
HWY_NOINLINE void MultiplyRun(const Run<typename W::Word> run) {
  constexpr int kRows = kBlockRows<kVectors>;
  const int64_t bytes = run.words * sizeof(typename W::Word);
  int64_t pair = run.begin;
  for (; pair + kRows <= run.end; pair += kRows) {
    if (bytes > 2 * kCacheLine) {
      MultiplyBlock<W, kRows, kVectors, true, true>(run, pair);
    } else {
      MultiplyBlock<W, kRows, kVectors, true, false>(run, pair);
    }
  }
  for (; pair < run.end; pair += kTailRows<kVectors>) {
    MultiplyBlock<W, kTailRows<kVectors>, kVectors, false, false>(run, pair);
  }
}

template <typename T>
HWY_NOINLINE void ScaleRun(const Run<Accumulator<T>> run, const Panel panel) {
  const hn::ScalableTag<Accumulator<T>> d;
  for (int64_t pair = run.begin; pair < run.end; ++pair) {
    const T* const source = reinterpret_cast<const T*>(run.Source(pair));
    auto* const sums = run.sums + (run.output_ranks[pair] - run.first_rank) * panel.padded_width;
    ForEachVector(d, panel.width, [&](int64_t column, auto load, auto) HWY_ATTR VF_ALWAYS_INLINE {
      const auto weights = hn::Load(d, run.weights + column);
      hn::Store(hn::MulAdd(load(source + column), weights, hn::Load(d, sums + column)), d,
                sums + column);
    });
  }
}

// Lays one panel of a matrix out as [words, padded width].
template <typename T, typename W>
void PackPanel(const WeightMatrix<T> matrix, int64_t words, const Panel panel,
               typename W::Word* HWY_RESTRICT packed) {
  using Sum = typename W::Word;
  const typename W::D d;
  // A transposed matrix is turned a square at a time, since its rows would share cache sets.
  constexpr int kSquare = 16;
  HWY_ALIGN Sum turned[kSquare * W::kTerms][W::kLanes] = {};
  for (int64_t column = 0; column < panel.width; column += W::kLanes) {
    const int lanes = Smaller<int64_t>(W::kLanes, panel.width - column);
    for (int64_t first = 0; first < words; first += kSquare) {
      const int count = Smaller<int64_t>(kSquare, words - first);
      const Sum* rows = matrix.first + first * W::kTerms * matrix.row_stride +
                        (panel.first + column) * matrix.column_stride;
      int64_t stride = matrix.row_stride;
      if (matrix.column_stride != 1) {
        for (int lane = 0; lane < lanes; ++lane) {
          const Sum* const from = rows + lane * matrix.column_stride;
          for (int row = 0; row < count * W::kTerms; ++row) turned[row][lane] = from[row];
        }
        rows = turned[0];
        stride = W::kLanes;
      }
      const auto rounded = [&](int row) HWY_ATTR {
        return WidenLanes(d, NarrowLanes<T>(hn::LoadN(d, rows + row * stride, lanes)));
      };
      for (int word = 0; word < count; ++word) {
        auto vector = rounded(word * W::kTerms);
        if constexpr (W::kTerms == 2) vector = JoinHalves(d, vector, rounded(2 * word + 1));
        hn::Store(vector, d, packed + (first + word) * panel.padded_width + column);
      }
    }
  }
}

template <typename T>
void StoreTile(const Convolution<T>& convolution, const Accumulator<T>* sums, int64_t first_rank,
               int64_t rows, int64_t first_column, const Panel panel) {
  const hn::ScalableTag<Accumulator<T>> d;
  const KernelMapSide side = convolution.map.output;
  const int64_t stride = convolution.channels.outputs();
  const Epilogue<T> epilogue = convolution.epilogue;
  T* const output = convolution.output;
  for (int64_t row = 0; row < rows; ++row, sums += panel.padded_width) {
    const int64_t first = side.RowOfRank(first_rank + row) * stride + first_column;
    ForEachVector(d, panel.width, [&](int64_t i, auto load, auto store) HWY_ATTR VF_ALWAYS_INLINE {
      auto sum = hn::Load(d, sums + i);
      if (epilogue.bias) sum = hn::Add(sum, load(epilogue.bias + first_column + i));
      if (epilogue.residual) sum = hn::Add(sum, load(epilogue.residual + first + i));
      if (epilogue.relu) sum = hn::IfThenZeroElse(hn::Lt(sum, hn::Zero(d)), sum);
      store(sum, output + first + i);
    });
  }
}

// Without dot products, a row is needed as Accumulator<T> many times over.
template <typename T>
Scratch<Accumulator<T>> Widened(CpuExecutor& executor, const T* values, int64_t count) {
  auto wide = executor.Allocate<Accumulator<T>>(count);
  executor.ForRanges(count, 1 << 16, [&](int64_t begin, int64_t end) HWY_ATTR {
    ForEachVector(hn::ScalableTag<Accumulator<T>>(), end - begin,
                  [&](int64_t i, auto load, auto store) HWY_ATTR VF_ALWAYS_INLINE {
                    store(load(values + begin + i), wide.get() + begin + i);
                  });
  });
  return wide;
}

template <typename T, bool kDots>
void ConvolveTiles(CpuExecutor& executor, Convolution<T> convolution) {
  using Sum = Accumulator<T>;
  using W = Words<Sum, kDots>;
  const KernelMap& map = convolution.map;
  const int64_t inputs = convolution.channels.inputs();
  const bool depthwise = convolution.channels.is_depthwise();
  if (depthwise) {
    // The weights of an offset are then one row, which scales the input's.
    convolution.channels = {1, 1, inputs};
    convolution.transposed = false;
  }
  const Channels channels = convolution.channels;
  const bool widen = sizeof(T) == 2 && !kDots && !depthwise;
  const auto wide = Widened(executor, convolution.values, widen ? map.input.rows * inputs : 0);
  const char* const values = widen ? reinterpret_cast<const char*>(wide.get())
                                   : reinterpret_cast<const char*>(convolution.values);
  const int64_t value_bytes = widen ? sizeof(Sum) : sizeof(T), words = channels.depth / W::kTerms;

  const Panels panels(channels.width, W::kLanes, depthwise ? 16 : kMaxVectors);
  const int64_t strips = channels.groups * panels.count();
  CpuExecutor threads = ThreadsFor(executor, map, channels.weights_an_offset());
  const Tiling tiling(threads, map, panels.widest() * sizeof(Sum), strips);

  const int64_t group_weights = map.offsets * words * panels.padded_width();
  const auto packed = executor.Allocate<Sum>(channels.groups * group_weights);
  const auto weights_of = [&](int64_t group, const Panel& panel, int64_t offset) {
    return packed.get() + group * group_weights +
           (panel.first * map.offsets + offset * panel.padded_width) * words;
  };
  threads.ForEach(
      map.offsets,
      [&](int64_t offset) {
        if (!tiling.Cut(offset)) return;
        for (int64_t strip = 0; strip < strips; ++strip) {
          const int64_t group = strip / panels.count();
          const Panel panel = panels[strip % panels.count()];
          PackPanel<T, W>(convolution.Weights(offset, group), words, panel,
                          weights_of(group, panel, offset));
        }
      },
      1 + 32768 / (channels.weights_an_offset() + 100 * tiling.count()));

  const int64_t tile_size = (tiling.rows() + 1) * panels.widest();
  const int64_t tasks = tiling.count() * strips;
  const auto sums =
      executor.Allocate<Sum>(Smaller<int64_t>(threads.num_threads(), tasks) * tile_size);
  threads.ParallelFor(tasks, [&](int64_t task, int worker) HWY_ATTR {
    const int64_t tile = task / strips, group = task % strips / panels.count();
    const Panel panel = panels[task % panels.count()];
    const int64_t first_rank = tile * tiling.rows();
    const int64_t rows = Smaller(tiling.rows(), map.output.rows - first_rank);
    Sum* const tile_sums = sums.get() + worker * tile_size;
    std::fill_n(tile_sums, (rows + 1) * panel.padded_width, Sum{0});
    for (int64_t offset = 0; offset < map.offsets; ++offset) {
      const int64_t begin = tiling.FirstPair(offset, tile),
                    end = tiling.FirstPair(offset, tile + 1);
      if (begin == end) continue;
      const Run<Sum> run = {
          values + (depthwise ? panel.first : group * channels.depth) * value_bytes,
          inputs * value_bytes,
          map.input,
          map.output.ranks,
          begin,
          end,
          weights_of(group, panel, offset),
          words,
          tile_sums,
          first_rank,
          rows};
      if (depthwise) {
        ScaleRun<T>(run, panel);
      } else {
        WithVectors(panel.padded_width / W::kLanes,
                    [&](auto vectors) HWY_ATTR { MultiplyRun<W, vectors()>(run); });
      }
    }
    StoreTile(convolution, tile_sums, first_rank, rows, group * channels.width + panel.first,
              panel);
  });
}

}  // namespace
}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxelflow {

template <typename T>
void Convolve(CpuExecutor& executor, const Convolution<T>& convolution) {
#ifdef VF_SIMD_BF16
  if constexpr (std::is_same_v<T, BFloat16>) {
    if (ActiveVectorTarget() == VectorTarget::kAvx512Bf16 && convolution.channels.depth % 2 == 0) {
      return VF_SIMD_BF16(ConvolveTiles<T, true>)(executor, convolution);
    }
  }
#endif
  VF_SIMD_DISPATCH(ConvolveTiles<T, false>)(executor, convolution);
}

#define VF_INSTANTIATE(T) template void Convolve(CpuExecutor&, const Convolution<T>&);
VF_FOR_EACH_FEATURE_TYPE(VF_INSTANTIATE)

}  // namespace voxelflow
#endif
