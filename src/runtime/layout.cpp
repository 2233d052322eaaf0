#include <algorithm>

#include "runtime/objects.hpp"

namespace marquet {
namespace {

bool is_padded(const Layout& layout) {
  const auto non_zero = [](int64_t amount) { return amount != 0; };
  return std::ranges::any_of(layout.pad_before, non_zero) || std::ranges::any_of(layout.pad_after, non_zero);
}

// Missing padding is padding by zeros.
core::Integers amounts(const core::Integers& padding, size_t rank) {
  return padding.empty() ? core::Integers(rank) : padding;
}

core::Layout placement(const Layout& layout) {
  core::element_count(layout.shape);  // Refuses extents that are negative or too large.
  return core::Layout::of(core::to_shape(layout.shape), core::arrangement_of(layout));
}

}  // namespace

half::half(float value) : bits(core::to_f16_bits(value)) {}
half::operator float() const { return core::from_f16_bits(bits); }
bfloat16::bfloat16(float value) : bits(core::to_bf16_bits(value)) {}
bfloat16::operator float() const { return core::from_bf16_bits(bits); }

std::string_view type_name(Type type) { return to_string(type); }
Type type_from_name(std::string_view name) { return core::parse_type(name); }
std::string_view format_name(Format format) { return to_string(format); }
Format format_from_name(std::string_view name) { return core::parse_format(name); }
size_t element_size(Type type) { return core::size_of(type); }

core::Arrangement core::arrangement_of(const marquet::Layout& layout) {
  return {layout.format, layout.pad_before, layout.pad_after};
}

bool Layout::is_plain() const { return format == Format::plain && !is_padded(*this); }

int64_t Layout::buffer_elements() const {
  return is_plain() ? core::element_count(shape) : placement(*this).size.constant();
}

size_t Layout::bytes() const {
  return core::element_count(std::array{buffer_elements(), static_cast<int64_t>(core::size_of(type))});
}

int64_t Layout::offset(const std::vector<int64_t>& index) const {
  const auto inside = [](int64_t position, int64_t extent) { return position >= 0 && position < extent; };
  core::require(std::ranges::equal(index, shape, inside), "index {} is outside the shape {}", index, shape);
  return placement(*this).offset(core::to_shape(index)).constant();
}

bool operator==(const Layout& left, const Layout& right) {
  const size_t rank = left.shape.size();
  return left.type == right.type && left.shape == right.shape && left.format == right.format &&
         amounts(left.pad_before, rank) == amounts(right.pad_before, rank) &&
         amounts(left.pad_after, rank) == amounts(right.pad_after, rank);
}

std::string to_string(const Layout& layout) {
  const size_t rank = layout.shape.size();
  std::string text = fmt::format("{} {}", layout.type, layout.shape);
  if (layout.format != Format::plain) text += fmt::format(" in {}", layout.format);
  if (is_padded(layout)) {
    text += fmt::format(", padded by {} and {}", amounts(layout.pad_before, rank), amounts(layout.pad_after, rank));
  }
  return text;
}

}  // namespace marquet
