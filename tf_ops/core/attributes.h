// An op's attributes, in a form that TensorFlow, XLA and the GPU check can all supply.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace voxelflow {

class Attributes {
 public:
  Attributes() = default;

  // One "name=value" a line. Lists are separated by spaces, and Booleans are 0 or 1.
  explicit Attributes(std::string text) : text_(std::move(text)) {}

  const std::string& text() const { return text_; }

  std::string_view String(std::string_view name) const;
  std::vector<int64_t> Ints(std::string_view name) const;
  std::vector<double> Floats(std::string_view name) const;
  int64_t Int(std::string_view name) const { return Ints(name).at(0); }
  double Float(std::string_view name) const { return Floats(name).at(0); }
  bool Bool(std::string_view name) const { return Int(name) != 0; }

 private:
  std::string text_;
};

}  // namespace voxelflow
