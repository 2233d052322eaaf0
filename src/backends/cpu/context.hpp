#pragma once

#include <algorithm>
#include <atomic>
#include <utility>

#include "backends/cpu/machine.hpp"
#include "backends/cpu/memory.hpp"
#include "ir/evaluate.hpp"

namespace marquet::core::cpu {

// What is settled before a run's buffers are known. Formulas name buffers by their number in the plan.
struct Binding {
  const Machine& machine;
  std::span<const Type> types;  // By buffer.
  std::span<const int64_t> symbols;
  int threads;

  int64_t operator()(Expr size) const { return evaluate(size, {.symbols = symbols}); }
  Integers operator()(const Shape& shape) const { return evaluate(shape, symbols); }
};

// What a task works with. Pass it by value to a function whose working memory is not needed afterwards.
struct Context {
  std::byte* const* buffers;
  std::atomic<Fault>* fault;
  Scratch scratch;
  // What the thread's previous task of the same job left in its working memory, in the job's own terms, or -1.
  int64_t* kept;
  // The weights that the thread is likely to need first after this task.
  std::span<const std::byte> upcoming = {};
};

// A stretch of numbers, from `first`.
struct Range {
  int64_t first, count;
  int64_t end() const { return first + count; }
};

// Cuts [0, extent) into `parts` nearly equal ranges, which start on multiples of `unit`.
struct Cut {
  Cut(int64_t extent, int64_t most_parts, int64_t unit = 1)
      : extent(extent), unit(unit), units(divide_up(extent, unit)), parts(std::clamp<int64_t>(most_parts, 1, units)) {}

  Range operator[](int64_t part) const {
    const int64_t first = units * part / parts * unit;
    return {first, std::min(extent, units * (part + 1) / parts * unit) - first};
  }
  int64_t largest() const { return std::min(extent, divide_up(units, parts) * unit); }

  int64_t extent, unit, units, parts;
};

}  // namespace marquet::core::cpu
