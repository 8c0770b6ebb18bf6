// Emits the custom call. The only source that includes xla_op_kernel.h, which is slow to compile.
#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"

#include <cstdio>

#include "tf_ops/glue/tensorflow_bridge.h"
#include "tf_ops/glue/xla.h"
#include "xla/hlo/builder/xla_builder.h"
#include "xla/shape_util.h"

namespace voxelflow {
namespace {

namespace tf = tensorflow;

std::string MlirString(std::string_view text) {
  std::string quoted = "\"";
  for (unsigned char character : text) {
    char escaped[4];
    std::snprintf(escaped, sizeof(escaped), "\\%02X", character);
    quoted += escaped;
  }
  return quoted + "\"";
}

// Without a stated layout, XLA may hand the kernel transposed buffers.
xla::Shape RowMajor(xla::PrimitiveType type, const Shape& shape) {
  ElementCount(shape);
  return xla::ShapeUtil::MakeShapeWithDescendingLayout(type, shape);
}

class CustomCallOpKernel final : public tf::XlaOpKernel {
 public:
  using XlaOpKernel::XlaOpKernel;

  void Compile(tf::XlaOpKernelContext* context) override {
    OP_REQUIRES_OK(context, AbslStatusOf([&] { Emit(*context); }));
  }

 private:
  void Emit(tf::XlaOpKernelContext& context) const {
    const RegisteredOp& op = FindOp(def().op());
    std::vector<xla::XlaOp> operands;
    std::vector<xla::Shape> operand_shapes, result_shapes;
    std::vector<PartialShape> input_shapes;
    for (int i = 0; i < context.num_inputs(); ++i) {
      const auto xla_shape = context.InputXlaShape(i);
      ThrowIfError(xla_shape.status());
      Require(xla_shape->is_static(), op.names.inputs[i], " of ", op.name,
              " has a size that depends on the data, which XLA would pad: use jit_compile=False");
      operands.push_back(context.Input(i));
      input_shapes.push_back(Shape(xla_shape->dimensions().begin(), xla_shape->dimensions().end()));
      operand_shapes.push_back(RowMajor(context.input_xla_type(i), *input_shapes.back()));
    }

    const Attributes attributes = ToAttributes(op, def());
    ShapeCheck shapes(op.names, attributes, std::move(input_shapes));
    op.check_shapes(shapes);
    for (int i = 0; i < context.num_outputs(); ++i) {
      result_shapes.push_back(RowMajor(context.output_xla_type(i), shapes.outputs()[i].value()));
    }

    const xla::XlaOp results = xla::CustomCallWithLayout(
        context.builder(), kCustomCallTarget, operands,
        xla::ShapeUtil::MakeTupleShape(result_shapes), operand_shapes,
        Concat("{op = ", MlirString(op.name), ", attributes = ", MlirString(attributes.text()),
               "}"),
        /*has_side_effect=*/false, /*output_operand_aliasing=*/{}, /*literal=*/nullptr,
        xla::CustomCallSchedule::SCHEDULE_NONE, xla::CustomCallApiVersion::API_VERSION_TYPED_FFI);
    for (int i = 0; i < context.num_outputs(); ++i) {
      context.SetOutput(i, xla::GetTupleElement(results, i));
    }
  }
};

}  // namespace

tf::OpKernel* NewXlaOpKernel(tf::OpKernelConstruction* context) {
  return new CustomCallOpKernel(context);
}

}  // namespace voxelflow
