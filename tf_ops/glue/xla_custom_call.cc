// Runs the custom call, on XLA's thread pool or stream.
#include <memory>
#include <string>

#include "tf_ops/core/cpu_executor.h"
#include "tf_ops/core/cuda_executor.h"
#include "tf_ops/glue/tensorflow_bridge.h"
#include "tf_ops/glue/xla.h"
#include "xla/ffi/api/ffi.h"

namespace xla::ffi {
// Exported by every supported TensorFlow, unlike XLA_FFI_GetApi. Its header clashes with ffi.h.
const XLA_FFI_Api* GetXlaFfiApi();
}  // namespace xla::ffi

namespace voxelflow {
namespace {

namespace ffi = xla::ffi;

DType ToDType(ffi::DataType type) {
  constexpr std::pair<ffi::DataType, DType> kTypes[] = {
      {ffi::F32, DType::kFloat32},   {ffi::F64, DType::kFloat64}, {ffi::S32, DType::kInt32},
      {ffi::U8, DType::kUint8},      {ffi::S64, DType::kInt64},   {ffi::PRED, DType::kBool},
      {ffi::BF16, DType::kBFloat16}, {ffi::F16, DType::kFloat16}, {ffi::U32, DType::kUint32},
      {ffi::U64, DType::kUint64}};
  for (const auto& [xla_type, dtype] : kTypes) {
    if (xla_type == type) return dtype;
  }
  Refuse("unsupported XLA element type ", static_cast<int>(type));
}

// XLA frees its scratch memory when the call returns.
class XlaDeviceAllocator final : public Allocator {
 public:
  explicit XlaDeviceAllocator(ffi::ScratchAllocator& scratch) : scratch_(scratch) {}

  void* Allocate(size_t bytes) override {
    // XLA refuses a request for more alignment than this.
    constexpr size_t kXlaAlignment = 16;
    size_t space = bytes + kScratchAlignment - kXlaAlignment;
    void* memory = scratch_.Allocate(space, kXlaAlignment).value_or(nullptr);
    return memory ? std::align(kScratchAlignment, bytes, memory, space) : nullptr;
  }
  void Free(void*) override {}

 private:
  ffi::ScratchAllocator& scratch_;
};

template <typename Run>
ffi::Error Invoke(ffi::RemainingArgs arguments, ffi::RemainingRets results, std::string_view name,
                  std::string_view attribute_text, Run run) {
  const Status status = StatusOf([&] {
    const RegisteredOp& op = FindOp(name);
    const Attributes attributes{std::string(attribute_text)};
    std::vector<TensorView> inputs;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const ffi::AnyBuffer input = arguments.get<ffi::AnyBuffer>(i).value();
      inputs.push_back({ToDType(input.element_type()),
                        Shape(input.dimensions().begin(), input.dimensions().end()),
                        input.untyped_data()});
    }
    const auto output = [&](int index, DType, const Shape&) {
      return results.get<ffi::AnyBuffer>(index).value()->untyped_data();
    };
    run(op, Invocation{op.names, attributes, std::move(inputs), output});
  });
  if (status.ok()) return ffi::Error::Success();
  return ffi::Error(static_cast<ffi::ErrorCode>(status.code), status.message);
}

ffi::Error CallOnHost(ffi::RemainingArgs arguments, ffi::RemainingRets results,
                      std::string_view name, std::string_view attributes, ffi::ThreadPool pool) {
  HostAllocator allocator(tensorflow::cpu_allocator());
  CpuExecutor executor(allocator, pool.num_threads(),
                       [&](std::function<void()> task) { pool.Schedule(std::move(task)); });
  return Invoke(arguments, results, name, attributes,
                [&](const OpDefinition& op, Invocation invocation) {
                  RunOnHost(op, executor, std::move(invocation));
                });
}

ffi::Error CallOnCuda(ffi::RemainingArgs arguments, ffi::RemainingRets results,
                      std::string_view name, std::string_view attributes, void* stream,
                      ffi::ScratchAllocator scratch) {
  XlaDeviceAllocator allocator(scratch);
  CudaExecutor executor(allocator, stream);
  return Invoke(arguments, results, name, attributes,
                [&](const OpDefinition& op, Invocation invocation) {
                  if (!op.cuda) return RunThroughHost(op, stream, std::move(invocation));
                  RunKernel(op, op.cuda, executor, std::move(invocation));
                });
}

auto BindOp() {
  return ffi::Ffi::Bind()
      .RemainingArgs()
      .RemainingRets()
      .Attr<std::string_view>("op")
      .Attr<std::string_view>("attributes");
}

XLA_FFI_DEFINE_HANDLER(kHostHandler, CallOnHost, BindOp().Ctx<ffi::ThreadPool>());
XLA_FFI_DEFINE_HANDLER(kCudaHandler, CallOnCuda,
                       BindOp().Ctx<ffi::PlatformStream<void*>>().Ctx<ffi::ScratchAllocator>());
XLA_FFI_REGISTER_HANDLER(ffi::GetXlaFfiApi(), kCustomCallTarget, "Host", kHostHandler);
XLA_FFI_REGISTER_HANDLER(ffi::GetXlaFfiApi(), kCustomCallTarget, "CUDA", kCudaHandler);

}  // namespace
}  // namespace voxelflow
