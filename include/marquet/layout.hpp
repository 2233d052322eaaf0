#pragma once

#include <cstddef>
#include <marquet/export.hpp>
#include <marquet/half.hpp>
#include <marquet/types.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace marquet {

/// NumPy's name for a type, such as "float32", and back. Short names such as "f32" are accepted too.
MARQUET_API std::string_view type_name(Type type);
MARQUET_API Type type_from_name(std::string_view name);
MARQUET_API std::string_view format_name(Format format);
MARQUET_API Format format_from_name(std::string_view name);
/// Bytes of one element in memory.
MARQUET_API std::size_t element_size(Type type);

/// The element type that a C++ type stands for: `type_of(float{})` is `f32`.
constexpr Type type_of(bool) { return boolean; }
constexpr Type type_of(std::int8_t) { return i8; }
constexpr Type type_of(std::uint8_t) { return u8; }
constexpr Type type_of(std::int16_t) { return i16; }
constexpr Type type_of(std::uint16_t) { return u16; }
constexpr Type type_of(std::int32_t) { return i32; }
constexpr Type type_of(std::uint32_t) { return u32; }
constexpr Type type_of(std::int64_t) { return i64; }
constexpr Type type_of(std::uint64_t) { return u64; }
constexpr Type type_of(half) { return f16; }
constexpr Type type_of(bfloat16) { return bf16; }
constexpr Type type_of(float) { return f32; }
constexpr Type type_of(double) { return f64; }

/// What a tensor holds and where each element lies in its buffer. Axes are always in logical order.
struct MARQUET_API Layout {
  Type type = f32;
  std::vector<std::int64_t> shape = {};  ///< In a Port, -1 stands for an extent that is chosen at each run.
  Format format = Format::plain;
  /// Unused elements before and after each axis. Empty lists mean none.
  std::vector<std::int64_t> pad_before = {}, pad_after = {};

  /// The size of the buffer, with its padding and the spare lanes of partial blocks.
  std::int64_t buffer_elements() const;
  std::size_t bytes() const;
  /// Where an element lies in the buffer, counted in elements.
  std::int64_t offset(const std::vector<std::int64_t>& index) const;
  /// Whether it has no format and no padding, so that the buffer is the row-major tensor itself.
  bool is_plain() const;
};

MARQUET_API bool operator==(const Layout& left, const Layout& right);
inline bool operator!=(const Layout& left, const Layout& right) { return !(left == right); }
/// Such as "float16 [1, 36, 5, 7] in b_fs_yx_fsv16".
MARQUET_API std::string to_string(const Layout& layout);

}  // namespace marquet
