// The one OpKernel template behind every op, on both devices.
#include "tensorflow/core/framework/op_kernel.h"

#include <type_traits>

#include "tensorflow/core/platform/threadpool.h"
#include "tf_ops/core/cpu_executor.h"
#include "tf_ops/core/cuda_executor.h"
#include "tf_ops/glue/tensorflow_bridge.h"
#include "tf_ops/glue/xla.h"
#include "xla/stream_executor/stream.h"

namespace voxelflow {
namespace {

namespace tf = tensorflow;

template <typename Executor>
class DeviceOpKernel final : public tf::OpKernel {
 public:
  explicit DeviceOpKernel(tf::OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, AbslStatusOf([&] {
                     op_ = &FindOp(def().op());
                     attributes_ = ToAttributes(*op_, def());
                   }));
  }

  void Compute(tf::OpKernelContext* context) override {
    OP_REQUIRES_OK(context, AbslStatusOf([&] { Run(*context); }));
  }

 private:
  void Run(tf::OpKernelContext& context) const {
    tf::Allocator* const device_memory = context.get_allocator(tf::AllocatorAttributes());
    if constexpr (std::is_same_v<Executor, CudaExecutor>) {
      TensorFlowAllocator allocator(device_memory);
      CudaExecutor executor(
          allocator, context.op_device_context()->stream()->platform_specific_handle().stream);
      RunKernel(*op_, op_->cuda, executor, InvocationOf(context));
    } else {
      HostAllocator allocator(device_memory);
      const auto* pool = context.device()->tensorflow_cpu_worker_threads();
      CpuExecutor executor(allocator, pool->num_threads, [pool](std::function<void()> task) {
        pool->workers->Schedule(std::move(task));
      });
      RunOnHost(*op_, executor, InvocationOf(context));
    }
  }

  Invocation InvocationOf(tf::OpKernelContext& context) const {
    std::vector<TensorView> inputs;
    inputs.reserve(context.num_inputs());
    for (int i = 0; i < context.num_inputs(); ++i) {
      const tf::Tensor& input = context.input(i);
      inputs.push_back({static_cast<DType>(input.dtype()), ToShape(input.shape()), input.data()});
    }
    const auto allocate_output = [&context](int index, DType dtype, const Shape& sizes) {
      if (static_cast<DType>(context.expected_output_dtype(index)) != dtype) {
        throw Error(ErrorCode::kInternal, "output ", index, " was allocated with the wrong type");
      }
      tf::TensorShape shape;
      ThrowIfError(tf::TensorShape::BuildTensorShape(sizes, &shape));
      tf::Tensor* output = nullptr;
      ThrowIfError(context.allocate_output(index, shape, &output));
      return output->data();
    };
    return {op_->names, attributes_, std::move(inputs), allocate_output};
  }

  const RegisteredOp* op_ = nullptr;
  Attributes attributes_;
};

// What REGISTER_KERNEL_BUILDER does, for a name that is known only at run time. REGISTER_OP
// already limits the types.
void Register(const char* op, const char* device, KernelFactory factory) {
  tf::kernel_factory::OpKernelRegistrar(tf::KernelDefBuilder(op).Device(device).Build(), op,
                                        factory);
}

template <typename Executor>
tf::OpKernel* NewDeviceOpKernel(tf::OpKernelConstruction* context) {
  return new DeviceOpKernel<Executor>(context);
}

}  // namespace

bool RegisterKernels(const OpDefinition& op) {
  AddOp(op);
  Register(op.name, tf::DEVICE_CPU, NewDeviceOpKernel<CpuExecutor>);
  if (op.cuda) Register(op.name, tf::DEVICE_GPU, NewDeviceOpKernel<CudaExecutor>);
  if (op.output_shapes == OutputShapes::kStatic) {
    // REGISTER_XLA_OP has no effect once TensorFlow has run its first function, and this library
    // may load later than that.
    Register(op.name, "XLA_CPU_JIT", NewXlaOpKernel);
    Register(op.name, "XLA_GPU_JIT", NewXlaOpKernel);
  }
  return true;
}

}  // namespace voxelflow
