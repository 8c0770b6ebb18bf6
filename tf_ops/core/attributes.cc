#include "tf_ops/core/attributes.h"

#include <charconv>

#include "tf_ops/core/error.h"

namespace voxelflow {
namespace {

// Removes and returns everything before the first separator.
std::string_view TakeUntil(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(head.size() + (head.size() < text.size()));
  return head;
}

template <typename Number>
std::vector<Number> ParseNumbers(std::string_view name, std::string_view text) {
  std::vector<Number> numbers;
  while (!text.empty()) {
    const std::string_view word = TakeUntil(text, ' ');
    const auto parsed =
        std::from_chars(word.data(), word.data() + word.size(), numbers.emplace_back());
    Require(parsed.ec == std::errc(), name, " must hold numbers, got ", word);
  }
  return numbers;
}

}  // namespace

std::string_view Attributes::String(std::string_view name) const {
  for (std::string_view rest = text_; !rest.empty();) {
    std::string_view line = TakeUntil(rest, '\n');
    if (TakeUntil(line, '=') == name) return line;
  }
  Refuse("the attribute ", name, " is missing");
}

std::vector<int64_t> Attributes::Ints(std::string_view name) const {
  return ParseNumbers<int64_t>(name, String(name));
}

std::vector<double> Attributes::Floats(std::string_view name) const {
  return ParseNumbers<double>(name, String(name));
}

}  // namespace voxelflow
