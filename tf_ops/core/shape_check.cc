#include "tf_ops/core/shape_check.h"

#include <algorithm>

#include "tf_ops/core/error.h"
#include "tf_ops/core/scalar.h"

namespace voxelflow {
namespace {

int PositionOf(const std::vector<std::string>& names, std::string_view name) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw Error(ErrorCode::kInternal, "the op has no argument ", name);
  return found - names.begin();
}

std::string Join(const Shape& shape) {
  std::string text;
  for (int64_t size : shape) {
    text += (text.empty() ? "" : ", ") + (size == kUnknown ? "?" : std::to_string(size));
  }
  return text;
}

}  // namespace

std::string Describe(const Shape& shape) { return "[" + Join(shape) + "]"; }

int ArgumentNames::input(std::string_view name) const { return PositionOf(inputs, name); }
int ArgumentNames::output(std::string_view name) const { return PositionOf(outputs, name); }

ShapeCheck::ShapeCheck(const ArgumentNames& names, const Attributes& attributes,
                       std::vector<PartialShape> inputs)
    : names_(names),
      attributes_(attributes),
      inputs_(std::move(inputs)),
      outputs_(names.outputs.size()) {}

void ShapeCheck::Input(std::string_view name, Pattern pattern) {
  const PartialShape& shape = input(name);
  if (!shape) return;
  const size_t known_names = bound_.size();
  if (!Match(*shape, pattern)) {
    Refuse(name, " must have shape ", DescribePattern(pattern, known_names), ", got ",
           Describe(*shape));
  }
  for (int64_t size : *shape) {
    if (size >= kRowLimit) Refuse(name, " must have dimensions under 2^31, got ", Describe(*shape));
  }
}

void ShapeCheck::Output(std::string_view name, Pattern pattern) {
  Shape shape;
  for (const Dim& dim : pattern) {
    if (const Shape* sizes = Find(dim.name)) {
      shape.insert(shape.end(), sizes->begin(), sizes->end());
    } else if (dim.is_group()) {
      return;
    } else {
      shape.push_back(dim.size);
    }
  }
  outputs_[names_.output(name)] = std::move(shape);
}

void ShapeCheck::Bind(std::string_view name, int64_t size, std::string_view what) {
  const int64_t expected = this->size(name);
  Require(Merge(name, &size, 1), what, " must be ", name, "=", expected, ", got ", size);
}

int64_t ShapeCheck::size(std::string_view name) const {
  const Shape* sizes = Find(name);
  return sizes ? sizes->at(0) : kUnknown;
}

const Shape* ShapeCheck::Find(std::string_view name) const {
  for (const auto& [known, sizes] : bound_) {
    if (known == name) return &sizes;
  }
  return nullptr;
}

bool ShapeCheck::Merge(std::string_view name, const int64_t* sizes, size_t count) {
  for (auto& [known, known_sizes] : bound_) {
    if (known != name) continue;
    if (known_sizes.size() != count) return false;
    for (size_t i = 0; i < count; ++i) {
      if (known_sizes[i] == kUnknown) known_sizes[i] = sizes[i];
      if (sizes[i] != kUnknown && sizes[i] != known_sizes[i]) return false;
    }
    return true;
  }
  bound_.emplace_back(name, Shape(sizes, sizes + count));
  return true;
}

bool ShapeCheck::Match(const Shape& shape, Pattern pattern) {
  const bool has_group =
      std::any_of(pattern.begin(), pattern.end(), [](const Dim& dim) { return dim.is_group(); });
  const size_t single_dims = pattern.size() - has_group;
  if (has_group ? shape.size() < single_dims : shape.size() != single_dims) return false;
  const int64_t* next = shape.data();
  for (const Dim& dim : pattern) {
    const size_t count = dim.is_group() ? shape.size() - single_dims : 1;
    const bool fits = dim.name.empty()
                          ? *next == kUnknown || dim.size == kUnknown || *next == dim.size
                          : Merge(dim.name, next, count);
    if (!fits) return false;
    next += count;
  }
  return true;
}

std::string ShapeCheck::DescribePattern(Pattern pattern, size_t known_names) const {
  std::string text;
  for (const Dim& dim : pattern) {
    std::string part = dim.name.empty() ? Join({dim.size}) : std::string(dim.name);
    for (size_t i = 0; i < known_names; ++i) {
      const auto& [name, sizes] = bound_[i];
      if (name == dim.name) part = dim.is_group() ? Join(sizes) : part + "=" + Join(sizes);
    }
    text += (text.empty() || part.empty() ? "" : ", ") + part;
  }
  return "[" + text + "]";
}

}  // namespace voxelflow
