// Runs a kernel on one device for a caller whose tensors are on the other.
#pragma once

#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "tf_ops/core/op_definition.h"
#include "tf_ops/core/scratch.h"

namespace voxelflow {

using CopyBytes = std::function<void(void* to, const void* from, size_t bytes)>;

// Copies the inputs into `allocator`'s memory, calls `run` with those, and copies the outputs back.
// `run` may invoke the op more than once.
inline void RunStaged(const Invocation& invocation, Allocator& allocator, const CopyBytes& copy_in,
                      const std::function<void(const Invocation&)>& run,
                      const CopyBytes& copy_out) {
  const auto bytes = [](const TensorView& tensor) { return tensor.size() * SizeOf(tensor.dtype); };
  std::vector<TensorView> inputs = invocation.inputs, outputs(invocation.names.outputs.size());
  std::vector<Scratch<char>> output_memory(outputs.size());
  // A tensor that is given twice stays one tensor, since kernels take shortcuts for that.
  std::map<std::pair<const void*, size_t>, Scratch<char>> input_memory;
  for (TensorView& input : inputs) {
    Scratch<char>& copy = input_memory[{input.data, bytes(input)}];
    if (!copy.get() && input.size() > 0) {
      copy = Scratch<char>(allocator, bytes(input));
      copy_in(copy.get(), input.data, bytes(input));
    }
    input.data = copy.get();
  }
  const auto allocate_output = [&](int index, DType dtype, const Shape& shape) -> void* {
    outputs[index] = {dtype, shape, nullptr};
    output_memory[index] = Scratch<char>(allocator, bytes(outputs[index]));
    return output_memory[index].get();
  };
  run({invocation.names, invocation.attributes, std::move(inputs), allocate_output});
  for (size_t i = 0; i < outputs.size(); ++i) {
    void* const output = invocation.allocate_output(i, outputs[i].dtype, outputs[i].shape);
    if (output_memory[i].get()) copy_out(output, output_memory[i].get(), bytes(outputs[i]));
  }
}

}  // namespace voxelflow
