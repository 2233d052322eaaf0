#include "ir/layout.hpp"

#include <algorithm>

namespace marquet {
namespace {

struct FormatFacts {
  std::string_view name;
  int lowest_rank, highest_rank;
  std::string_view
      order;  // Outermost first. s is all spatial axes; B and F count blocks, and b and f are then within one.
  int64_t block = 0;
};

// In the order of the enumeration.
constexpr FormatFacts facts[] = {
    {"plain", 0, 64, "bfs"},
    {"bfyx", 0, 4, "bfs"},
    {"bfzyx", 5, 5, "bfs"},
    {"bfwzyx", 6, 6, "bfs"},
    {"byxf", 2, 4, "bsf"},
    {"yxfb", 2, 4, "sfb"},
    {"fyxb", 2, 4, "fsb"},
    {"b_fs_yx_fsv4", 2, 4, "bFsf", 4},
    {"b_fs_yx_fsv16", 2, 4, "bFsf", 16},
    {"b_fs_yx_fsv32", 2, 4, "bFsf", 32},
    {"b_fs_zyx_fsv16", 5, 5, "bFsf", 16},
    {"b_fs_zyx_fsv32", 5, 5, "bFsf", 32},
    {"fs_b_yx_fsv32", 2, 4, "Fbsf", 32},
    {"bs_fs_yx_bsv16_fsv16", 2, 4, "BFsbf", 16},
    {"bs_fs_zyx_bsv16_fsv16", 5, 5, "BFsbf", 16},
};

}  // namespace

std::string_view to_string(Format format) { return facts[static_cast<int>(format)].name; }

namespace core {
namespace {

// Digits are added innermost first.
void add_digit(Layout& layout, int axis, Expr count, int64_t divisor = 1, int64_t block = 0) {
  layout.digits.insert(layout.digits.begin(), {axis, divisor, block, layout.size});
  layout.size = layout.size * count;
}

}  // namespace

Format parse_format(std::string_view name) {
  std::vector<std::string_view> names;
  for (const FormatFacts& entry : facts) {
    if (name == entry.name) return static_cast<Format>(&entry - facts);
    names.push_back(entry.name);
  }
  fail("\"{}\" is not a format; the formats are {}", name, names);
}

Layout Layout::of(const Shape& shape, const Arrangement& arrangement) {
  const FormatFacts& format = facts[static_cast<int>(arrangement.format)];
  const int rank = static_cast<int>(shape.size());
  require(rank >= format.lowest_rank && rank <= format.highest_rank,
          "format {} is for rank {}, but shape {} has rank {}", format.name, format.highest_rank, shape, rank);
  Shape padded = shape;
  for (const Integers* amounts : {&arrangement.before, &arrangement.after}) {
    require(amounts->empty() || (amounts->size() == shape.size() && std::ranges::min(*amounts) >= 0),
            "padding {} must have an amount of 0 or more for each axis of shape {}", *amounts, shape);
    for (size_t axis = 0; axis < amounts->size(); ++axis) padded[axis] = padded[axis] + (*amounts)[axis];
  }

  Layout layout{{}, arrangement.before.empty() ? Index(rank) : to_shape(arrangement.before), 1};
  for (size_t n = format.order.size(); n-- > 0;) {
    const char letter = format.order[n];
    const int axis = letter == 'b' || letter == 'B' ? 0 : 1;
    if (letter == 's') {
      for (int spatial = rank - 1; spatial >= 2; --spatial) add_digit(layout, spatial, padded[spatial]);
    } else if (letter == 'B' || letter == 'F') {
      add_digit(layout, axis, ceil_div(padded[axis], format.block), format.block);
    } else if (format.order.find("BF"[axis]) != std::string_view::npos) {
      add_digit(layout, axis, format.block, 1, format.block);
    } else if (axis < rank) {
      add_digit(layout, axis, padded[axis]);
    }
  }
  return layout;
}

Layout Layout::with_innermost(const Shape& shape, int axis, int64_t alignment) {
  Layout layout{{}, Index(shape.size()), 1};
  add_digit(layout, axis, ceil_div(shape[axis], alignment) * alignment);
  for (int other = static_cast<int>(shape.size()) - 1; other >= 0; --other) {
    if (other != axis) add_digit(layout, other, shape[other]);
  }
  return layout;
}

Expr Layout::offset(std::span<const Expr> index) const {
  Expr sum = 0;
  for (size_t n = digits.size(); n-- > 0;) {
    const auto& [axis, divisor, block, stride] = digits[n];
    const Expr count = (index[axis] + origin[axis]) / divisor;
    sum = sum + (block == 0 ? count : count % block) * stride;
  }
  return sum;
}

}  // namespace core
}  // namespace marquet
