#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/type.hpp"

namespace marquet::core {

using Integers = std::vector<int64_t>;

inline int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
inline int64_t round_up(int64_t value, int64_t multiple) { return divide_up(value, multiple) * multiple; }

// Throws if an extent is negative or the count does not fit 63 bits.
int64_t element_count(std::span<const int64_t> extents);

// Uninitialised and aligned to 64 bytes, with 64 readable bytes after the end. Throws Error when memory runs out.
std::shared_ptr<std::byte> allocate_bytes(size_t bytes);

// A row-major tensor in host memory. Copies share the elements.
struct Array {
  Type type = f32;
  Integers shape;
  std::shared_ptr<std::byte> data;  // May alias a mapped file, but is aligned to the element size.

  static Array allocate(Type type, Integers shape);
  // Convert each value to `type`, which must have a register type that holds numbers (not codes).
  static Array of_integers(Type type, Integers shape, std::span<const int64_t> values);
  static Array of_reals(Type type, Integers shape, std::span<const double> values);

  int64_t size() const { return element_count(shape); }
  size_t bytes() const { return size() * size_of(type); }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data.get());
  }
  Integers integers() const;
  std::vector<double> reals() const;
};

// One element of any storage type, as a number.
double read_real(Type type, const void* elements, int64_t position);
int64_t read_integer(Type type, const void* elements, int64_t position);
void write_real(Type type, void* elements, int64_t position, double value);
void write_integer(Type type, void* elements, int64_t position, int64_t value);
// Toward zero and saturating, with NaN giving 0.
int64_t saturate_to(Type integer_type, double value);

}  // namespace marquet::core
