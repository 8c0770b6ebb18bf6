#include "tf_ops/glue/tensorflow_bridge.h"

#include <charconv>
#include <map>
#include <mutex>
#include <string>

#include "tensorflow/core/framework/attr_value.pb.h"

namespace voxelflow {
namespace {

struct Entry {
  RegisteredOp op;
  std::once_flag named;
};

std::map<std::string_view, Entry>& Registry() {
  static auto* registry = new std::map<std::string_view, Entry>;
  return *registry;
}

template <typename Number>
void AppendNumber(Number number, std::string& text) {
  char digits[32];
  text.append(digits, std::to_chars(digits, digits + sizeof(digits), number).ptr);
  text += ' ';
}

}  // namespace

void AddOp(const OpDefinition& op) { static_cast<OpDefinition&>(Registry()[op.name].op) = op; }

const RegisteredOp& FindOp(std::string_view name) {
  const auto found = Registry().find(name);
  if (found == Registry().end()) throw Error(ErrorCode::kInternal, name, " has no kernels");
  RegisteredOp& op = found->second.op;
  // TensorFlow has the op's definition only once the library has loaded.
  std::call_once(found->second.named, [&] {
    const tensorflow::OpDef* definition = nullptr;
    ThrowIfError(tensorflow::OpRegistry::Global()->LookUpOpDef(op.name, &definition));
    for (const auto& input : definition->input_arg()) op.names.inputs.push_back(input.name());
    for (const auto& output : definition->output_arg()) op.names.outputs.push_back(output.name());
    for (const auto& attribute : definition->attr()) op.attribute_names.push_back(attribute.name());
  });
  return op;
}

Attributes ToAttributes(const RegisteredOp& op, const tensorflow::NodeDef& node) {
  return ToAttributes(
      op, [&](const std::string& name) { return tensorflow::AttrSlice(node).Find(name); });
}

Attributes ToAttributes(const RegisteredOp& op, const FindAttribute& find) {
  std::string text;
  for (const std::string& name : op.attribute_names) {
    if (find(name) == nullptr) continue;
    const tensorflow::AttrValue& value = *find(name);
    text += name + "=";
    if (value.has_s()) text += value.s();
    if (value.has_i()) AppendNumber(value.i(), text);
    if (value.has_b()) AppendNumber<int>(value.b(), text);
    if (value.has_f()) AppendNumber<double>(value.f(), text);
    if (value.has_type()) AppendNumber<int>(value.type(), text);
    for (int64_t item : value.list().i()) AppendNumber(item, text);
    for (double item : value.list().f()) AppendNumber(item, text);
    text += '\n';
  }
  return Attributes(std::move(text));
}

}  // namespace voxelflow
