#pragma once

#include "runtime/datum.hpp"

namespace marquet::core::interpreter {

// A tensor of a run, with what the next segment should know when it is compiled.
struct Held : DeviceArray {
  // The shape as its maker saw it: constants will stay as they are, and equal expressions will stay equal. It is only a
  // hint, and if it is null nothing is expected.
  std::shared_ptr<const Shape> pattern = {};
  bool is_constant = false;  // It depends on no input, so it is compiled in. It is then in host memory.
};

// A Datum, of held tensors.
using Content = std::variant<std::monostate, Held, std::vector<Held>>;
enum class Kind : uint8_t { nothing, tensor, sequence };

inline Kind kind_of(const Content& content) { return static_cast<Kind>(content.index()); }

inline std::span<const Held> tensors_of(const Content& content) {
  if (const auto* tensor = std::get_if<Held>(&content)) return {tensor, 1};
  if (const auto* sequence = std::get_if<std::vector<Held>>(&content)) return *sequence;
  return {};
}
inline std::span<Held> tensors_of(Content& content) {
  const std::span<const Held> tensors = tensors_of(static_cast<const Content&>(content));
  return {const_cast<Held*>(tensors.data()), tensors.size()};
}

inline Held hold(Array array) { return {DeviceArray::of(std::move(array))}; }
inline Held hold_constant(Array array) { return {DeviceArray::of(std::move(array)), nullptr, true}; }

}  // namespace marquet::core::interpreter
