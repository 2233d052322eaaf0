#pragma once

#include <new>
#include <type_traits>

#include "base/error.hpp"

namespace marquet::core {

// Does some work, and puts where it was before the message of any failure. `where` is text, or a function that gives
// the text and is called only on failure.
template <class Where, class Work>
auto with_context(const Where& where, const Work& work) {
  const auto place = [&]() -> std::string {
    if constexpr (std::is_invocable_v<Where>) {
      return where();
    } else {
      return where;
    }
  };
  try {
    return work();
  } catch (const Error& error) {
    fail("{}: {}", place(), error.what());
  } catch (const std::bad_alloc&) {
    fail("{}: out of memory", place());
  }
}

}  // namespace marquet::core
