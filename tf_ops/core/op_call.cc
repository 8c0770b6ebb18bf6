#include "tf_ops/core/op_call.h"

#include <algorithm>
#include <utility>

#include "tf_ops/core/scalar.h"

namespace voxelflow {
namespace {

std::vector<PartialShape> ShapesOf(const std::vector<TensorView>& tensors) {
  std::vector<PartialShape> shapes;
  shapes.reserve(tensors.size());
  for (const TensorView& tensor : tensors) shapes.push_back(tensor.shape);
  return shapes;
}

}  // namespace

int64_t ElementCount(const Shape& shape) {
  if (std::count(shape.begin(), shape.end(), 0) > 0) return 0;
  int64_t count = 1;
  for (int64_t size : shape) {
    // The margin keeps a size in bytes from overflowing too.
    if (__builtin_mul_overflow(count, size, &count) || count > int64_t{1} << 56) {
      Refuse("a tensor of shape ", Describe(shape), " is too large");
    }
  }
  return count;
}

int64_t TensorView::size() const { return ElementCount(shape); }

OpCall::OpCall(const ArgumentNames& names, const Attributes& attributes, ShapeFunction check_shapes,
               std::vector<TensorView> inputs, AllocateOutput allocate_output)
    : shapes_(names, attributes, ShapesOf(inputs)),
      inputs_(std::move(inputs)),
      allocate_output_(std::move(allocate_output)) {
  check_shapes(shapes_);
}

void* OpCall::Allocate(std::string_view name, DType dtype, const Shape& data_dependent) {
  const int index = shapes_.names().output(name);
  Shape shape = shapes_.outputs()[index].value();
  size_t used = 0;
  for (int64_t& size : shape) {
    if (size == kUnknown) size = data_dependent.at(used++);
    Require(size >= 0 && size < kRowLimit, name, " would have a dimension of ", size,
            "; the limit is 2^31");
  }
  ElementCount(shape);
  return allocate_output_(index, dtype, shape);
}

}  // namespace voxelflow
