// Stands in for TensorFlow's REGISTER_OP, keeping only the names of inputs and outputs.
#pragma once

#include <string>

#include "tf_ops/core/shape_check.h"

namespace voxelflow {

ArgumentNames& NamesOf(const std::string& op);

struct OpBuilder {
  OpBuilder Input(const std::string& spec) const { return Add(names->inputs, spec); }
  OpBuilder Output(const std::string& spec) const { return Add(names->outputs, spec); }
  OpBuilder Attr(const std::string&) const { return *this; }
  OpBuilder Doc(const std::string&) const { return *this; }
  OpBuilder SetShapeFn(const char*) const { return *this; }

  OpBuilder Add(std::vector<std::string>& list, const std::string& spec) const {
    list.push_back(spec.substr(0, spec.find(':')));
    return *this;
  }

  ArgumentNames* names;
};

inline const char* ShapeFn(const char* name) { return name; }

}  // namespace voxelflow

#define VF_PASTE(a, b) a##b
#define VF_NUMBERED(name, number) VF_PASTE(name, number)
#define REGISTER_OP(name)                                                             \
  [[maybe_unused]] static const OpBuilder VF_NUMBERED(kOp, __COUNTER__) = OpBuilder { \
    &NamesOf(name)                                                                    \
  }
