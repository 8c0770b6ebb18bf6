// What library.py calls.
#include <cstdlib>
#include <map>
#include <string>
#include <thread>

#include "tests/standalone/device.h"
#include "tf_ops/core/cpu_executor.h"
#include "tf_ops/glue/op.h"

namespace voxelflow {
namespace {

struct Op {
  OpDefinition definition;
  ArgumentNames names;
};

std::map<std::string, Op>& Ops() {
  static std::map<std::string, Op> ops;
  return ops;
}

class HeapAllocator final : public Allocator {
 public:
  void* Allocate(size_t bytes) override {
    void* memory = nullptr;
    return posix_memalign(&memory, kScratchAlignment, bytes) == 0 ? memory : nullptr;
  }
  void Free(void* memory) override { std::free(memory); }
};

struct CTensor {
  int dtype, rank;
  const int64_t* shape;
  const void* data;
};

}  // namespace

ArgumentNames& NamesOf(const std::string& op) { return Ops()[op].names; }

bool RegisterKernels(const OpDefinition& op) {
  Ops()[op.name].definition = op;
  return true;
}

#pragma GCC visibility push(default)
extern "C" {

// A line an op: its name, then those of its inputs.
const char* voxelflow_ops() {
  static std::string text;
  text.clear();
  for (const auto& [name, op] : Ops()) {
    text += name;
    for (const std::string& input : op.names.inputs) text += " " + input;
    text += "\n";
  }
  return text.c_str();
}

// With 0 threads, runs the CUDA kernel. Returns an ErrorCode, and sets `message`.
int voxelflow_run(const char* name, const char* attribute_text, const CTensor* tensors,
                  void* (*allocate)(int index, const CTensor*), int threads, int repeats,
                  double* milliseconds, const char** message) {
  thread_local Status status;
  status = StatusOf([&] {
    const Op& op = Ops().at(name);
    const Attributes attributes(attribute_text);
    std::vector<TensorView> inputs;
    for (const CTensor* input = tensors; inputs.size() < op.names.inputs.size(); ++input) {
      inputs.push_back({static_cast<DType>(input->dtype),
                        Shape(input->shape, input->shape + input->rank), input->data});
    }
    const auto allocate_output = [&](int index, DType dtype, const Shape& shape) {
      const CTensor output = {static_cast<int>(dtype), static_cast<int>(shape.size()),
                              shape.data()};
      if (void* memory = allocate(index, &output)) return memory;
      throw Error(ErrorCode::kResourceExhausted, "out of memory for shape ", Describe(shape));
    };
    const Invocation invocation = {op.names, attributes, inputs, allocate_output};
    if (threads == 0) {
      *milliseconds = RunOnDevice(op.definition, invocation, repeats);
      return;
    }
    HeapAllocator allocator;
    CpuExecutor executor(allocator, threads,
                         [](std::function<void()> task) { std::thread(std::move(task)).detach(); });
    RunKernel(op.definition, op.definition.cpu, executor, invocation);
  });
  *message = status.message.c_str();
  return static_cast<int>(status.code);
}
}
#pragma GCC visibility pop

}  // namespace voxelflow
