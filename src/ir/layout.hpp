#pragma once

#include "ir/expr.hpp"

namespace marquet {
std::string_view to_string(Format format);
}

namespace marquet::core {

Format parse_format(std::string_view name);

// A format and padding that the caller asks for. Empty padding lists mean none.
struct Arrangement {
  Format format = Format::plain;
  Integers before = {}, after = {};
  bool is_optional = false;  // Asked for by a reorder, which is dropped if its result is only moved again.
  bool operator==(const Arrangement&) const = default;
};

// Where each element of a tensor lies in its buffer, counted in elements.
struct Layout {
  // Contributes (position / divisor % block) * stride. A block of 0 means no remainder is taken.
  struct Digit {
    int axis;
    int64_t divisor, block;
    Expr stride;
  };
  std::vector<Digit> digits;
  Index origin;  // Added to the index first: leading padding, or the place of a sub-tensor in its parent.
  Expr size;     // Of the whole buffer.

  // Throws if the format does not fit the rank, or the padding is negative or of another rank.
  static Layout of(const Shape& shape, const Arrangement& arrangement = {});
  // Row-major, but with one axis moved innermost and its rows padded to a multiple of `alignment` elements.
  static Layout with_innermost(const Shape& shape, int axis, int64_t alignment);

  Expr offset(std::span<const Expr> index) const;
};

}  // namespace marquet::core

template <>
struct fmt::formatter<marquet::Format> : marquet::core::FormatByToString {};
