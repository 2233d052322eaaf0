#pragma once

#include "backends/cpu/formula/locator.hpp"
#include "backends/cpu/simd/lookahead.hpp"

namespace marquet::core::cpu {

// A load or store of a formula, or one of its results, and the ways in which a chunk's elements are reached.
struct Access {
  Type type;   // A storage type.
  int source;  // A buffer if there is a locator, and otherwise a matrix.
  std::optional<Locator> locator;
  bool is_store = false;
  uint64_t fill = 0;  // The bits that a load gives where a guard fails.

  Spread spread() const { return locator && !is_store ? locator->spread() : by_point; }
  // Whether each row lies in one piece, or has only one element to read.
  bool is_direct() const { return !locator || locator->is_contiguous() || (spread() & by_column) == 0; }

  // Where the rows of a direct access lie, as a chain wants them.
  Rows rows(const Chunk& chunk, std::span<const Matrix> matrices, Context& context) const;
  // Copies the elements of the spread to or from `dense`, which is row-major.
  void move(const Chunk& chunk, std::span<const Matrix> matrices, std::byte* dense, const Kernels& kernels,
            Context context) const;
  // The same for rows that may lie anywhere, if the locator has no part for each point.
  void move_rows(const Chunk& chunk, Rows other, const Kernels& kernels, Context context) const;
  // Adds the memory of a chunk, if it lies in rows that are known beforehand.
  void look_ahead(const Chunk& chunk, Lookahead& lookahead, Context& context) const;
};

Rows rows_of(Matrix matrix, std::span<const Strip> strips, int64_t count, Scratch& scratch);

// A table for `count` rows that are `pitch` bytes apart, padded as a chain wants it.
const int64_t* even_offsets(int64_t count, int64_t pitch, Scratch& scratch);

}  // namespace marquet::core::cpu
