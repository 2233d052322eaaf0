#pragma once

#include "backends/cpu/formula/locator.hpp"
#include "backends/cpu/simd/lookahead.hpp"

namespace marquet::core::cpu {

// How a formula stores its elements.
enum class Manner : uint8_t {
  plain,
  streamed,  // Past the caches, if it only copies them. Its load then writes them, and has this manner.
  added      // They are floats, which it adds to those in their places, row after row.
};

// A load or store of a formula, or one of its results, and the ways in which a chunk's elements are reached.
struct Access {
  Type type;   // A storage type.
  int source;  // A buffer if there is a locator, and otherwise a matrix.
  std::optional<Locator> locator;
  bool is_store = false;
  uint64_t fill = 0;  // The bits that a load gives where a guard fails.
  Manner manner = Manner::plain;
  std::optional<Locator::Run> run = {};  // The locator's, unless it is direct.

  Spread spread() const { return locator && !is_store ? locator->spread() : by_point; }
  // Whether each row lies in one piece, or has only one element to read.
  bool is_direct() const { return !locator || locator->is_contiguous() || (spread() & by_column) == 0; }

  // Whether a chain can read it in place none the less, or else works on a copy of its elements.
  bool is_window() const { return run && !is_store && size_of(type) == 4 && (run->step == 4 || run->step == 8); }
  bool is_held() const { return manner == Manner::added || (!is_direct() && !is_window()); }

  // Where the rows of a direct access or a window lie, as a chain wants them.
  Rows rows(const Chunk& chunk, std::span<const Matrix> matrices, Context& context) const;
  Window window_of(Range columns) const;
  // Its rows, if they are evenly spaced and have no guards.
  std::optional<Matrix> in_place(const Chunk& chunk, std::span<const Matrix> matrices, const Context& context) const;
  // Where the elements of the spread lie, if that is in one row-major piece; or null.
  std::byte* block(const Chunk& chunk, std::span<const Matrix> matrices, const Context& context) const;
  // Copies the elements of the spread to or from other rows.
  void move(const Chunk& chunk, std::span<const Matrix> matrices, Rows other, const Kernels& kernels,
            Context context) const;
  // Adds the memory of a chunk, if it lies in rows that are known beforehand.
  void look_ahead(const Chunk& chunk, Lookahead& lookahead, Context& context) const;
};

Rows rows_of(Matrix matrix, std::span<const Strip> strips, int64_t count, Scratch& scratch);

// A table for `count` rows that are `pitch` bytes apart, padded as a chain wants it.
const int64_t* even_offsets(int64_t count, int64_t pitch, Scratch& scratch);

}  // namespace marquet::core::cpu
