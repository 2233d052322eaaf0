#include "base/array.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace marquet::core {
namespace {

// Calls `use` with the elements as their C++ type. f16 and bf16 come as their bits.
template <class Use>
auto with_elements(Type type, const void* constant_elements, Use use) {
  void* elements = const_cast<void*>(constant_elements);
  switch (storage_type(type)) {
    case i8:
      return use(static_cast<int8_t*>(elements));
    case i16:
      return use(static_cast<int16_t*>(elements));
    case i32:
      return use(static_cast<int32_t*>(elements));
    case i64:
      return use(static_cast<int64_t*>(elements));
    case u16:
    case f16:
    case bf16:
      return use(static_cast<uint16_t*>(elements));
    case u32:
      return use(static_cast<uint32_t*>(elements));
    case u64:
      return use(static_cast<uint64_t*>(elements));
    case f32:
      return use(static_cast<float*>(elements));
    case f64:
      return use(static_cast<double*>(elements));
    default:
      return use(static_cast<uint8_t*>(elements));
  }
}

template <class Number>
void write(Type type, void* elements, int64_t position, Number value) {
  with_elements(type, elements, [&]<class T>(T* typed) { typed[position] = static_cast<T>(value); });
}

}  // namespace

int64_t element_count(std::span<const int64_t> extents) {
  // An empty tensor still has strides, so its other extents count too.
  int64_t count = 1;
  bool overflowed = false, is_empty = false;
  for (const int64_t extent : extents) {
    if (extent < 0) fail("shape {} has a negative extent", Integers(extents.begin(), extents.end()));
    is_empty |= extent == 0;
    overflowed |= __builtin_mul_overflow(count, std::max<int64_t>(extent, 1), &count);
  }
  // Leaves room to count bytes.
  if (overflowed || count > INT64_MAX / 16) {
    fail("shape {} is too large: its size overflows", Integers(extents.begin(), extents.end()));
  }
  return is_empty ? 0 : count;
}

std::shared_ptr<std::byte> allocate_bytes(size_t bytes) {
  // Aligning by hand keeps small blocks on malloc's fast path, which aligned_alloc leaves.
  void* block = std::malloc(bytes + 128);
  require(block != nullptr, "out of memory: cannot allocate {} bytes", bytes);
  std::byte* start = static_cast<std::byte*>(block) + (-reinterpret_cast<uintptr_t>(block) & 63);
  return {start, [block](std::byte*) { std::free(block); }};
}

Array Array::allocate(Type type, Integers shape) {
  Array array{type, std::move(shape), nullptr};
  array.data = allocate_bytes(array.bytes());
  return array;
}

Array Array::of_integers(Type type, Integers shape, std::span<const int64_t> values) {
  Array array = allocate(type, std::move(shape));
  require(array.size() == std::ssize(values), "shape {} needs {} values, not {}", array.shape, array.size(),
          values.size());
  for (size_t n = 0; n < values.size(); ++n) write_integer(type, array.data.get(), n, values[n]);
  return array;
}

Array Array::of_reals(Type type, Integers shape, std::span<const double> values) {
  Array array = allocate(type, std::move(shape));
  require(array.size() == std::ssize(values), "shape {} needs {} values, not {}", array.shape, array.size(),
          values.size());
  for (size_t n = 0; n < values.size(); ++n) write_real(type, array.data.get(), n, values[n]);
  return array;
}

Integers Array::integers() const {
  Integers values(size());
  for (size_t n = 0; n < values.size(); ++n) values[n] = read_integer(type, data.get(), n);
  return values;
}

std::vector<double> Array::reals() const {
  std::vector<double> values(size());
  for (size_t n = 0; n < values.size(); ++n) values[n] = read_real(type, data.get(), n);
  return values;
}

double read_real(Type type, const void* elements, int64_t position) {
  if (type == f16) return from_f16_bits(static_cast<const uint16_t*>(elements)[position]);
  if (type == bf16) return from_bf16_bits(static_cast<const uint16_t*>(elements)[position]);
  return with_elements(type, elements, [&](auto* typed) { return static_cast<double>(typed[position]); });
}

int64_t read_integer(Type type, const void* elements, int64_t position) {
  if (is_float(storage_type(type))) return saturate_to(i64, read_real(type, elements, position));
  const int64_t value =
      with_elements(type, elements, [&](auto* typed) { return static_cast<int64_t>(typed[position]); });
  return type == boolean ? int64_t{value != 0} : value;
}

void write_real(Type type, void* elements, int64_t position, double value) {
  if (type == f16) return write(u16, elements, position, to_f16_bits(static_cast<float>(value)));
  if (type == bf16) return write(u16, elements, position, to_bf16_bits(static_cast<float>(value)));
  if (type == f32 || type == f64) return write(type, elements, position, value);
  write(type, elements, position, type == boolean ? int64_t{value != 0} : saturate_to(storage_type(type), value));
}

void write_integer(Type type, void* elements, int64_t position, int64_t value) {
  if (type == f16 || type == bf16) return write_real(type, elements, position, static_cast<double>(value));
  write(type, elements, position, type == boolean ? int64_t{value != 0} : value);
}

int64_t saturate_to(Type integer_type, double value) {
  const int digits = bit_width(integer_type) - (is_signed(integer_type) ? 1 : 0);
  const uint64_t highest = ~uint64_t{0} >> (64 - digits);
  const double limit = std::ldexp(1.0, digits);
  if (std::isnan(value)) return 0;
  if (value >= limit) return static_cast<int64_t>(highest);
  if (!is_signed(integer_type)) return value <= 0 ? 0 : static_cast<int64_t>(static_cast<uint64_t>(value));
  return value <= -limit ? static_cast<int64_t>(~highest) : static_cast<int64_t>(value);
}

}  // namespace marquet::core
