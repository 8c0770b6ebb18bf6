// Conversions between TensorFlow's types and those of tf_ops/core.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "tensorflow/core/framework/allocator.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tf_ops/core/scratch.h"
#include "tf_ops/glue/huge_pages.h"
#include "tf_ops/glue/op.h"

namespace voxelflow {

struct RegisteredOp : OpDefinition {
  ArgumentNames names;
  std::vector<std::string> attribute_names;
};

// Ops are added while the library loads, and only read afterwards.
void AddOp(const OpDefinition& op);
const RegisteredOp& FindOp(std::string_view name);

using FindAttribute = std::function<const tensorflow::AttrValue*(const std::string& name)>;
Attributes ToAttributes(const RegisteredOp& op, const FindAttribute& find);
Attributes ToAttributes(const RegisteredOp& op, const tensorflow::NodeDef& node);

template <typename TensorShape>
Shape ToShape(const TensorShape& shape) {
  const auto sizes = shape.dim_sizes();
  return Shape(sizes.begin(), sizes.end());
}

inline void ThrowIfError(const absl::Status& status) {
  if (!status.ok()) throw Error(static_cast<ErrorCode>(status.code()), status.message());
}

template <typename Body>
absl::Status AbslStatusOf(Body&& body) {
  const Status status = StatusOf(body);
  return absl::Status(static_cast<absl::StatusCode>(status.code), status.message);
}

class TensorFlowAllocator : public Allocator {
 public:
  explicit TensorFlowAllocator(tensorflow::Allocator* allocator) : allocator_(allocator) {}

  void* Allocate(size_t bytes) override {
    return allocator_->AllocateRaw(kScratchAlignment, bytes);
  }
  void Free(void* memory) override { allocator_->DeallocateRaw(memory); }

 private:
  tensorflow::Allocator* allocator_;
};

class HostAllocator final : public TensorFlowAllocator {
 public:
  using TensorFlowAllocator::TensorFlowAllocator;

  void* Allocate(size_t bytes) override {
    return WithHugePages(TensorFlowAllocator::Allocate(bytes), bytes);
  }
};

}  // namespace voxelflow
