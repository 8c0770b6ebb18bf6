#include "tensorflow/core/framework/shape_inference.h"
#include "tf_ops/glue/tensorflow_bridge.h"

namespace voxelflow {
namespace {

using tensorflow::shape_inference::DimensionHandle;
using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::ShapeHandle;

PartialShape FromHandle(InferenceContext& context, ShapeHandle handle) {
  if (!context.RankKnown(handle)) return std::nullopt;
  Shape shape;
  for (int i = 0; i < context.Rank(handle); ++i) {
    shape.push_back(context.Value(context.Dim(handle, i)));
  }
  return shape;
}

ShapeHandle ToHandle(InferenceContext& context, const PartialShape& shape) {
  if (!shape) return context.UnknownShape();
  std::vector<DimensionHandle> dims;
  for (int64_t size : *shape) {
    Require(size >= kUnknown, "an output would have the shape ", Describe(*shape));
    dims.push_back(context.MakeDim(size));
  }
  return context.MakeShape(dims);
}

void InferShapes(const RegisteredOp& op, InferenceContext& context) {
  std::vector<PartialShape> inputs;
  for (int i = 0; i < context.num_inputs(); ++i) {
    inputs.push_back(FromHandle(context, context.input(i)));
  }
  const Attributes attributes =
      ToAttributes(op, [&](const std::string& name) { return context.GetAttr(name); });
  ShapeCheck shapes(op.names, attributes, std::move(inputs));
  op.check_shapes(shapes);
  for (int i = 0; i < context.num_outputs(); ++i) {
    context.set_output(i, ToHandle(context, shapes.outputs()[i]));
  }
}

}  // namespace

tensorflow::OpShapeInferenceFn ShapeFn(const char* name) {
  return [name](InferenceContext* context) {
    return AbslStatusOf([&] { InferShapes(FindOp(name), *context); });
  };
}

}  // namespace voxelflow
