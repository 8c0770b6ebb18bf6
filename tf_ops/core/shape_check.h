// Named dimensions. One function an op checks its input shapes and gives its output shapes, for
// TensorFlow's shape inference, for XLA, and before every run of a kernel.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tf_ops/core/attributes.h"

namespace voxelflow {

inline constexpr int64_t kUnknown = -1;

using Shape = std::vector<int64_t>;
// Empty while the rank is unknown; a size may be kUnknown.
using PartialShape = std::optional<Shape>;

std::string Describe(const Shape& shape);

// The names of an op's inputs and outputs, as REGISTER_OP lists them.
struct ArgumentNames {
  std::vector<std::string> inputs, outputs;

  int input(std::string_view name) const;
  int output(std::string_view name) const;
};

// A fixed size, a name such as "N", or a name such as "...rows" for any number of dimensions.
struct Dim {
  Dim(const char* name) : name(name) {}
  Dim(int size) : size(size) {}
  Dim(int64_t size) : size(size) {}

  bool is_group() const { return name.substr(0, 3) == "..."; }

  std::string_view name;
  int64_t size = kUnknown;
};
using Pattern = std::initializer_list<Dim>;

class ShapeCheck {
 public:
  ShapeCheck(const ArgumentNames& names, const Attributes& attributes,
             std::vector<PartialShape> inputs);

  // Refuses an input that does not fit the pattern, or the sizes that its names already have.
  // A pattern holds at most one group.
  void Input(std::string_view name, Pattern pattern);

  // A name that no input has bound depends on the data: the kernel gives its size.
  void Output(std::string_view name, Pattern pattern);

  // Gives a name a size that comes from elsewhere. Refuses with `what` if it has another.
  void Bind(std::string_view name, int64_t size, std::string_view what);

  int64_t size(std::string_view name) const;
  const PartialShape& input(std::string_view name) const { return inputs_[names_.input(name)]; }
  const std::vector<PartialShape>& outputs() const { return outputs_; }
  const ArgumentNames& names() const { return names_; }
  const Attributes& attributes() const { return attributes_; }

 private:
  const Shape* Find(std::string_view name) const;
  bool Merge(std::string_view name, const int64_t* sizes, size_t count);
  bool Match(const Shape& shape, Pattern pattern);
  std::string DescribePattern(Pattern pattern, size_t known_names) const;

  const ArgumentNames& names_;
  const Attributes& attributes_;
  std::vector<PartialShape> inputs_, outputs_;
  std::vector<std::pair<std::string_view, Shape>> bound_;
};

using ShapeFunction = void (*)(ShapeCheck&);

}  // namespace voxelflow
