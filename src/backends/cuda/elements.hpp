#pragma once

#include <optional>
#include <string>

#include "backends/cuda/hardware.hpp"
#include "base/type.hpp"

namespace marquet::core::cuda {

// The types in which tensor cores take the two operands of a product. f32 is split into two parts.
struct Elements {
  Type input, weights;

  // For operands of these types that may be rounded to `multiply`, unless the hardware has no such product.
  static std::optional<Elements> choose(Type input, Type weights, Type multiply, const Hardware& hardware);

  int bytes() const { return static_cast<int>(size_of(input)); }
  int lanes() const { return 16 / bytes(); }  // In a chunk.
  int parts() const { return input == f32 ? 2 : 1; }

  // The text of tiles.cuh, with what it needs defined.
  std::string tiles_source(bool by_warpgroup) const;
  // The text of a function that adds a product of 64 rows by `columns` to the sums or replaces them. One form takes
  // the rows from shared memory, and one from registers. The columns of `transposed` weights lie side by side.
  std::string warpgroup_product(std::string_view name, int64_t columns, bool transposed = false) const;
};

}  // namespace marquet::core::cuda
