// The kernel's gradient. A task takes a piece of one offset, and multiplies its rows in batches
// that fit the cache. The pieces' sums are then added in order.
#define VF_SIMD_WANT_BF16
#include "tf_ops/convolution/convolution.h"
#include "tf_ops/convolution/tiling.h"
#include "tf_ops/core/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/convolution/outer_products_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "tf_ops/convolution/register_block-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {
namespace {

// The length, in words, of the sums that a register block makes.
constexpr int64_t kBatchWords = 96;
// From these numbers of blocks in a batch, it pays to prefetch whole rows, and to copy the rows
// close together first.
constexpr int64_t kBlocksForWholeRows = 32, kBlocksForCopying = 96;

// The channels of one group, in the rows of one side of the pairs.
template <typename T>
struct Rows {
  Rows(const T* values, KernelMapSide side, int64_t group, int64_t groups, int64_t width)
      : first(values + group * width), stride(groups * width), width(width), side(side) {}

  HWY_INLINE const T* At(int64_t pair) const {
    return first + side.RowOfRank(side.ranks[pair]) * stride;
  }

  const T* first;
  int64_t stride, width;
  KernelMapSide side;
};

struct RowPair {
  const void *left, *right;
};

// sums[depth, panel] += transpose(left[words, depth]) @ right[words, panel].
template <typename Sum>
struct Batch {
  const RowPair* rows;
  int64_t words, depth, first_column;
  Sum* sums;
};

// The next batch's rows. They are prefetched along with this one's products, since a burst of
// prefetches would stall the multipliers. Each block takes `rows_a_block` whole rows, or if that is
// 0, sweeps over one more cache line of every row.
struct Lookahead {
  const RowPair *rows, *end;
  int64_t left_bytes, right_bytes, rows_a_block, sweep;

  // Lists the lines of a block's whole rows, and gives their number.
  HWY_INLINE int64_t TakeLines(const char** lines) {
    int64_t count = 0;
    const auto take = [&](const char* row, int64_t bytes) VF_ALWAYS_INLINE {
      for (int64_t at = 0; at < bytes && count < kBatchWords; at += kCacheLine) {
        lines[count++] = row + at;
      }
    };
    for (int64_t i = 0; i < rows_a_block && rows < end; ++i, ++rows) {
      take(static_cast<const char*>(rows->left), left_bytes);
      take(static_cast<const char*>(rows->right), right_bytes);
    }
    return count;
  }
};

template <typename W, int kRows, int kVectors>
HWY_INLINE void MultiplyBlock(const Batch<typename W::Word>& batch, int64_t first,
                              Lookahead& next) {
  using Word = typename W::Word;
  RegisterBlock<W, kRows, kVectors> block;
  const auto add_product = [&](int64_t word) HWY_ATTR VF_ALWAYS_INLINE {
    const Word* const left = static_cast<const Word*>(batch.rows[word].left) + first;
    block.AddProduct([&](int row) VF_ALWAYS_INLINE { return left + row; },
                     static_cast<const Word*>(batch.rows[word].right) + batch.first_column);
  };
  const int64_t line = next.sweep / W::kTerms * kCacheLine;
  int64_t word = 0;
  if (next.rows_a_block == 0 && line < Larger(next.left_bytes, next.right_bytes)) {
    const RowPair* const ahead = next.rows + next.sweep++ % W::kTerms * kBatchWords;
    const int64_t left = Smaller(line, next.left_bytes - 1),
                  right = Smaller(line, next.right_bytes - 1);
    do {
      hwy::Prefetch(static_cast<const char*>(ahead[word].left) + left);
      hwy::Prefetch(static_cast<const char*>(ahead[word].right) + right);
      add_product(word);
    } while (++word < batch.words);
  } else {
    const char* lines[kBatchWords];
    const int64_t line_count = next.TakeLines(lines);
    do {
      if (word < line_count) hwy::Prefetch(lines[word]);
      add_product(word);
    } while (++word < batch.words);
  }
  block.AddTo([&](int row)
                  VF_ALWAYS_INLINE { return batch.sums + (first + row) * kVectors * W::kLanes; });
}

// The depth is a multiple of kDepthUnit.
constexpr int64_t kDepthUnit = 4;

template <typename W, int kVectors>
HWY_NOINLINE void MultiplyBatch(const Batch<typename W::Word> batch, Lookahead& next) {
  constexpr int kRows = kBlockRows<kVectors>;
  int64_t row = 0;
  for (; row + kRows <= batch.depth; row += kRows)
    MultiplyBlock<W, kRows, kVectors>(batch, row, next);
  for (; row < batch.depth; row += kTailRows<kVectors>) {
    MultiplyBlock<W, kTailRows<kVectors>, kVectors>(batch, row, next);
  }
}

// Copies one side of `count` pairs to rows of words, `stride` apart and padded with zeros, and
// points the list at those.
template <typename T, typename W>
HWY_NOINLINE void CopyRows(RowPair* pairs, int64_t count, const void* RowPair::* side,
                           int64_t width, int64_t stride, typename W::Word* HWY_RESTRICT copy) {
  const typename W::D d;
  for (int64_t pair = 0; pair < count; pair += W::kTerms, copy += stride) {
    const T* const row = static_cast<const T*>(pairs[pair].*side);
    const bool has_next = W::kTerms == 2 && pair + 1 < count;
    const T* const next = has_next ? static_cast<const T*>(pairs[pair + 1].*side) : nullptr;
    ForEachVector(d, width, [&](int64_t column, auto load, auto) HWY_ATTR VF_ALWAYS_INLINE {
      auto vector = load(row + column);
      if constexpr (W::kTerms == 2) {
        vector = JoinHalves(d, vector, has_next ? load(next + column) : hn::Zero(d));
      }
      hn::Store(vector, d, copy + column);
    });
    pairs[pair / W::kTerms].*side = copy;
  }
}

// A thread's buffers: copies of a batch's rows, and the sums of one group, panel by panel.
template <typename W>
struct Workspace {
  using Sum = typename W::Word;

  explicit Workspace(const Channels& channels)
      : panels(channels.width, W::kLanes, kMaxVectors),
        padded_depth(CeilDiv(channels.depth, kDepthUnit) * kDepthUnit),
        left_stride(Stride(padded_depth)),
        right_stride(Stride(channels.width)) {}

  // Whole vectors. An odd number of lines spreads a long column over the cache's sets.
  static int64_t Stride(int64_t words) {
    const int64_t vectors = CeilDiv(words, W::kLanes);
    constexpr int64_t kLine = CeilDiv(kCacheLine, W::kLanes * sizeof(Sum));
    return (vectors <= kMaxVectors ? vectors : (CeilDiv(vectors, kLine) | 1) * kLine) * W::kLanes;
  }

  int64_t right_at() const { return kBatchWords * left_stride; }
  int64_t sums_at() const { return right_at() + kBatchWords * right_stride; }
  int64_t size() const { return sums_at() + padded_depth * panels.padded_width(); }

  Panels panels;
  int64_t padded_depth, left_stride, right_stride;
};

template <typename T, typename W>
void SumPiece(const KernelGradient<T>& gradient, const Piece& piece, int64_t group,
              const Workspace<W>& space, Accumulator<T>* memory, Accumulator<T>* result) {
  using Sum = Accumulator<T>;
  constexpr int64_t kPairs = kBatchWords * W::kTerms, kBytes = sizeof(T);
  const Channels channels = gradient.channels;
  const Rows left(gradient.values, gradient.map.input, group, channels.groups, channels.depth);
  const Rows right(gradient.grad_output, gradient.map.output, group, channels.groups,
                   channels.width);
  const int64_t blocks = space.panels.count() * CeilDiv(channels.depth, 8);
  const int64_t rows_a_block = blocks < kBlocksForWholeRows ? 0 : CeilDiv(kPairs, blocks);
  // Rows that need widening or padding are always copied.
  const bool copy = sizeof(T) == 2 || blocks >= kBlocksForCopying;
  const bool copy_left = copy || channels.depth != space.padded_depth;
  const bool copy_right = copy || channels.width != space.panels.padded_width();
  Sum* const sums = memory + space.sums_at();
  std::fill(sums, memory + space.size(), Sum{0});

  RowPair lists[2][kPairs], *pairs = lists[0], *next = lists[1];
  const auto list = [&](int64_t begin, RowPair* rows) HWY_ATTR {
    const int64_t count = Smaller(kPairs, piece.end - begin);
    for (int64_t i = 0; i < count; ++i) rows[i] = {left.At(begin + i), right.At(begin + i)};
    std::fill(rows + count, rows + kPairs, rows[0]);
  };
  list(piece.begin, pairs);
  for (int64_t begin = piece.begin; begin < piece.end; begin += kPairs, std::swap(pairs, next)) {
    const int64_t count = Smaller(kPairs, piece.end - begin);
    Lookahead lookahead = {};
    if (begin + count < piece.end) {
      list(begin + count, next);
      lookahead = {next, next + kPairs, left.width * kBytes, right.width * kBytes, rows_a_block, 0};
    }
    if (copy_left) {
      CopyRows<T, W>(pairs, count, &RowPair::left, left.width, space.left_stride, memory);
    }
    if (copy_right) {
      CopyRows<T, W>(pairs, count, &RowPair::right, right.width, space.right_stride,
                     memory + space.right_at());
    }
    for (int64_t i = 0; i < space.panels.count(); ++i) {
      const Panel panel = space.panels[i];
      const Batch<Sum> batch = {pairs, CeilDiv(count, W::kTerms), space.padded_depth, panel.first,
                                sums + panel.first * space.padded_depth};
      WithVectors(panel.padded_width / W::kLanes,
                  [&](auto vectors) HWY_ATTR { MultiplyBatch<W, vectors()>(batch, lookahead); });
    }
  }
  for (int64_t i = 0; i < space.panels.count(); ++i) {
    const Panel panel = space.panels[i];
    for (int64_t row = 0; row < channels.depth; ++row) {
      std::copy_n(sums + panel.first * space.padded_depth + row * panel.padded_width, panel.width,
                  result + row * channels.outputs() + group * channels.width + panel.first);
    }
  }
}

// `sums` has room for the channels, padded to whole vectors.
template <typename T>
void SumDepthwisePiece(const KernelGradient<T>& gradient, const Piece& piece, Accumulator<T>* sums,
                       Accumulator<T>* result) {
  const hn::ScalableTag<Accumulator<T>> d;
  const int64_t channels = gradient.channels.groups;
  const Rows left(gradient.values, gradient.map.input, 0, 1, channels);
  const Rows right(gradient.grad_output, gradient.map.output, 0, 1, channels);
  std::fill_n(sums, CeilDiv(channels, hn::Lanes(d)) * hn::Lanes(d), 0);
  for (int64_t pair = piece.begin; pair < piece.end; ++pair) {
    const T *const a = left.At(pair), *const b = right.At(pair);
    ForEachVector(d, channels, [&](int64_t column, auto load, auto) HWY_ATTR VF_ALWAYS_INLINE {
      const auto sum = hn::MulAdd(load(a + column), load(b + column), hn::Load(d, sums + column));
      hn::Store(sum, d, sums + column);
    });
  }
  std::copy_n(sums, channels, result);
}

// Fills in the offsets that no single piece has written.
template <typename Sum>
void AddPartialSums(CpuExecutor& executor, const KernelMap& map, const Pieces& pieces,
                    const Sum* partial, int64_t size, Sum* grad_kernel) {
  const auto add = [&](int64_t offset) HWY_ATTR {
    const int64_t begin = pieces.first_slots[offset], end = pieces.first_slots[offset + 1];
    if (begin == end && map.offset_splits[offset] < map.offset_splits[offset + 1]) return;
    Sum* HWY_RESTRICT const total = grad_kernel + offset * size;
    std::fill_n(total, size, Sum{0});
    for (int64_t slot = begin; slot < end; ++slot) {
      for (int64_t i = 0; i < size; ++i) total[i] += partial[slot * size + i];
    }
  };
  const int64_t work = (pieces.first_slots.back() + 1) * size;
  executor.ForEach(map.offsets, add, work < (1 << 18) ? map.offsets : 1);
}

template <typename T, bool kDots>
void SumPieces(CpuExecutor& executor, const KernelGradient<T>& gradient) {
  using Sum = Accumulator<T>;
  using W = Words<Sum, kDots>;
  const Channels channels = gradient.channels;
  const bool depthwise = channels.is_depthwise();
  const int64_t size = channels.weights_an_offset();
  const Pieces pieces(gradient.map, size);
  const auto partial = executor.Allocate<Sum>(pieces.first_slots.back() * size);

  CpuExecutor threads = ThreadsFor(executor, gradient.map, size);
  const int64_t count = pieces.all.size();
  const int64_t grain = std::clamp<int64_t>(count / (16 * threads.num_threads()), 1, 16);
  const Workspace<W> space(channels);
  const int64_t room = CeilDiv(depthwise ? size : space.size(), kCacheLine) * kCacheLine;
  const auto memory = executor.Allocate<Sum>(Smaller<int64_t>(threads.num_threads(), count) * room);
  threads.ParallelFor(CeilDiv(count, grain), [&](int64_t task, int worker) HWY_ATTR {
    Sum* const own = memory.get() + worker * room;
    for (int64_t i = task * grain; i < Smaller(count, (task + 1) * grain); ++i) {
      const Piece& piece = pieces.all[i];
      Sum* const result = piece.slot < 0 ? gradient.grad_kernel + piece.offset * size
                                         : partial.get() + piece.slot * size;
      if (depthwise) {
        SumDepthwisePiece(gradient, piece, own, result);
        continue;
      }
      for (int64_t group = 0; group < channels.groups; ++group) {
        SumPiece(gradient, piece, group, space, own, result);
      }
    }
  });
  AddPartialSums(threads, gradient.map, pieces, partial.get(), size, gradient.grad_kernel);
}

}  // namespace
}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxelflow {

template <typename T>
void SumOuterProducts(CpuExecutor& executor, const KernelGradient<T>& gradient) {
#ifdef VF_SIMD_BF16
  if constexpr (std::is_same_v<T, BFloat16>) {
    if (ActiveVectorTarget() == VectorTarget::kAvx512Bf16) {
      return VF_SIMD_BF16(SumPieces<T, true>)(executor, gradient);
    }
  }
#endif
  VF_SIMD_DISPATCH(SumPieces<T, false>)(executor, gradient);
}

#define VF_INSTANTIATE(T) template void SumOuterProducts(CpuExecutor&, const KernelGradient<T>&);
VF_FOR_EACH_FEATURE_TYPE(VF_INSTANTIATE)

}  // namespace voxelflow
#endif
