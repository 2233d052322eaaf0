#pragma once

#include <fmt/core.h>

#include <marquet/error.hpp>
#include <string>
#include <vector>

namespace marquet::core {

[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args arguments);

template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
  throw_error(format, fmt::make_format_args(arguments...));
}

// For bad input. The message states what was found and what would work; callers further out add where.
template <class... Arguments>
void require(bool holds, fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
  if (!holds) throw_error(format, fmt::make_format_args(arguments...));
}

// For Marquet's own bugs.
void invariant(bool holds, const char* what);

// Lets messages show any type that has a `to_string`: specialise fmt::formatter by deriving from this.
struct FormatByToString : fmt::formatter<fmt::string_view> {
  template <class T>
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};

}  // namespace marquet::core

// Shows a list as [1, 2, 3], without the compile time of <fmt/ranges.h>.
template <class T>
struct fmt::formatter<std::vector<T>> : fmt::formatter<fmt::string_view> {
  auto format(const std::vector<T>& items, fmt::format_context& context) const {
    std::string text;
    for (const T& item : items) text += fmt::format("{}{}", text.empty() ? "" : ", ", item);
    return fmt::format_to(context.out(), "[{}]", text);
  }
};
