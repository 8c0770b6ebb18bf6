// Kernels and shape checks throw Error; the glue turns it into the framework's status.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace voxelflow {

// The values are those of absl::StatusCode and of XLA's error codes.
enum class ErrorCode { kOk = 0, kInvalidArgument = 3, kResourceExhausted = 8, kInternal = 13 };

template <typename... Parts>
std::string Concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

class Error : public std::runtime_error {
 public:
  template <typename... Parts>
  explicit Error(ErrorCode code, const Parts&... message)
      : std::runtime_error(Concat(message...)), code_(code) {}

  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

// Refuses bad input. The message names the argument, what was expected and what came.
template <typename... Parts>
[[noreturn]] void Refuse(const Parts&... message) {
  throw Error(ErrorCode::kInvalidArgument, message...);
}

template <typename... Parts>
void Require(bool condition, const Parts&... message) {
  if (!condition) Refuse(message...);
}

struct Status {
  ErrorCode code = ErrorCode::kOk;
  std::string message;

  bool ok() const { return code == ErrorCode::kOk; }
};

// No exception may cross into TensorFlow or XLA.
template <typename Body>
Status StatusOf(Body&& body) {
  try {
    body();
    return {};
  } catch (const Error& error) {
    return {error.code(), error.what()};
  } catch (const std::bad_alloc&) {
    return {ErrorCode::kResourceExhausted, "out of host memory"};
  } catch (const std::exception& error) {
    return {ErrorCode::kInternal, error.what()};
  }
}

}  // namespace voxelflow
