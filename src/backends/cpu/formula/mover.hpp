#pragma once

#include "backends/cpu/formula/locator.hpp"

namespace marquet::core::cpu {

void fill_elements(int64_t size, uint64_t bits, int64_t count, std::byte* elements);

// Moves elements between their places in a buffer and dense rows. An offset that is outside has no place.
struct Mover {
  enum Direction : uint8_t { load, store, add };  // The last adds floats to those in their places.
  Direction direction;
  bool streams;   // A load writes the dense rows past the caches, where it can.
  int64_t size;   // Of an element.
  uint64_t fill;  // What a load gives for an element that has no place.
  const Kernels& kernels;

  // Elements that lie `step` bytes apart, from base + offset.
  void strided(std::byte* base, int64_t offset, int64_t step, int64_t count, std::byte* dense) const;
  // Elements that each have an offset.
  void scattered(std::byte* base, const int64_t* offsets, int64_t count, bool may_be_outside, std::byte* dense) const;
  // Rows in which the elements follow a run, or else have the same offsets.
  void matrix(Rows rows, int64_t height, const Locator::Run& run, Range columns, Rows dense, Scratch scratch) const;
  void matrix(Rows rows, int64_t height, std::span<const int64_t> columns, Rows dense, Scratch scratch) const;

 private:
  int64_t count_neighbours(const int64_t* rows, int64_t count) const;
  void transpose(Rows rows, int64_t height, std::span<const int64_t> columns, Rows dense) const;
};

}  // namespace marquet::core::cpu
