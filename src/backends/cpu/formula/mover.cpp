#include "backends/cpu/formula/mover.hpp"

#include <cstring>

namespace marquet::core::cpu {
namespace {

constexpr int64_t shortest_run = 6;

// Depth-to-space takes its elements from two rows in turn.
template <class T>
void interleave(const T* even, const T* odd, int64_t count, T* __restrict dense) {
  for (int64_t i = 0; i < count / 2; ++i) {
    dense[2 * i] = even[i];
    dense[2 * i + 1] = odd[i];
  }
}

// How many offsets, from the first, are `step` apart or are all outside.
int64_t run_length(const int64_t* offsets, int64_t count, int64_t step) {
  int64_t length = 1;
  if (is_outside(*offsets)) {
    while (length < count && is_outside(offsets[length])) ++length;
  } else {
    while (length < count && offsets[length] == offsets[length - 1] + step) ++length;
  }
  return length;
}

// The lengths of the runs of neighbours, or nothing once it seems that they are short.
std::span<const int64_t> long_runs(std::span<const int64_t> columns, int64_t size, Scratch& scratch) {
  const int64_t width = std::ssize(columns);
  auto* const lengths = scratch.take<int64_t>(width);
  int64_t runs = 0;
  for (int64_t column = 0; column < width; column += lengths[runs++]) {
    if (runs * shortest_run > std::min(column + 32 * shortest_run, width)) return {};
    lengths[runs] = run_length(&columns[column], width - column, size);
  }
  return {lengths, static_cast<size_t>(runs)};
}

}  // namespace

void fill_elements(int64_t size, uint64_t bits, int64_t count, std::byte* elements) {
  with_width(size, [&]<class T>(T) { std::fill_n(reinterpret_cast<T*>(elements), count, static_cast<T>(bits)); });
}

void Mover::strided(std::byte* base, int64_t offset, int64_t step, int64_t count, std::byte* dense) const {
  if (is_outside(offset)) {
    if (direction == load && count > 0) fill_elements(size, fill, count, dense);
  } else if (direction == add) {
    auto* const sums = reinterpret_cast<float*>(base + offset);
    const auto* const terms = reinterpret_cast<const float*>(dense);
    for (int64_t i = 0, stride = step / 4; i < count; ++i) sums[i * stride] += terms[i];
  } else if (step == size && streams && count * size >= 256) {
    kernels.stream(base + offset, count * size, dense);
  } else if (step == size) {
    direction == load ? std::memcpy(dense, base + offset, count * size)
                      : std::memcpy(base + offset, dense, count * size);
  } else if (direction == load) {
    kernels.cells->load_strided(size, base + offset, step / size, count, dense);
  } else {
    with_width(size, [=]<class T>(T) {
      for (int64_t i = 0; i < count; ++i)
        *reinterpret_cast<T*>(base + offset + i * step) = reinterpret_cast<T*>(dense)[i];
    });
  }
}

void Mover::scattered(std::byte* base, const int64_t* offsets, int64_t count, bool may_be_outside,
                      std::byte* dense) const {
  if (direction == add) {
    for (int64_t i = 0; i < count; ++i) {
      if (!is_outside(offsets[i])) *reinterpret_cast<float*>(base + offsets[i]) += reinterpret_cast<float*>(dense)[i];
    }
    return;
  }
  with_width(size, [=, this]<class T>(T) {
    T* const elements = reinterpret_cast<T*>(dense);
    // Going to a spare place takes no branch.
    T spare = static_cast<T>(fill);
    const auto place = [=](int64_t offset) { return reinterpret_cast<T*>(base + offset); };
    const auto place_or_spare = [&](int64_t offset) { return is_outside(offset) ? &spare : place(offset); };
    if (direction == store) {
      for (int64_t i = 0; i < count; ++i) *place_or_spare(offsets[i]) = elements[i];
    } else if (may_be_outside) {
      _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; ++i) elements[i] = *place_or_spare(offsets[i]);
    } else {
      _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; ++i) elements[i] = *place(offsets[i]);
    }
  });
}

// How many rows, from the first, lie side by side and are worth transposing together; or 0.
int64_t Mover::count_neighbours(const int64_t* rows, int64_t count) const {
  if (size > 4 || direction == add || is_outside(*rows)) return 0;
  const int64_t length = run_length(rows, count, size);
  return length >= (size == 4 ? shortest_run : 16) ? length : 0;
}

void Mover::transpose(Rows rows, int64_t height, std::span<const int64_t> columns, Rows dense) const {
  const Rows places{rows.row<std::byte>(0), columns.data()};
  const auto [from, to] = direction == load ? std::pair(places, dense) : std::pair(dense, places);
  const int64_t width = std::ssize(columns), count = direction == load ? width : height,
                length = width + height - count;
  if (size < 4) return kernels.transpose_narrow(size, from, to, count, length);
  (streams ? kernels.transpose_streamed : kernels.transpose)(from, to, count, length);
}

void Mover::matrix(Rows rows, int64_t height, const Locator::Run& run, Range columns, Rows dense,
                   Scratch scratch) const {
  const int64_t first = std::clamp(run.columns.first, columns.first, columns.end());
  const int64_t count = std::clamp(run.columns.end(), first, columns.end()) - first;
  const int64_t start = run.first + first * run.step, before = first - columns.first;
  int64_t* offsets = nullptr;
  const Rows inner = dense + before * size;
  for (int64_t row = 0, together = 0; row < height; row += std::max<int64_t>(together, 1)) {
    together = count > 0 ? count_neighbours(rows.offsets + row, height - row) : 0;
    if (together == 0) {
      strided(rows.base, rows.offsets[row] + start, run.step, count, inner.row<std::byte>(row));
      continue;
    }
    if (offsets == nullptr) kernels.cells->count_up(start, run.step, count, offsets = scratch.take<int64_t>(count));
    transpose({rows.base, rows.offsets + row}, together, std::span(offsets, count), {inner.base, inner.offsets + row});
  }
  for (int64_t row = 0; count < columns.count && row < height; ++row) {
    strided(nullptr, outside, 0, before, dense.row<std::byte>(row));
    strided(nullptr, outside, 0, columns.count - before - count, inner.row<std::byte>(row) + count * size);
  }
}

void Mover::matrix(Rows rows, int64_t height, std::span<const int64_t> columns, Rows dense, Scratch scratch) const {
  const int64_t width = std::ssize(columns);
  const std::span<const int64_t> runs = long_runs(columns, size, scratch);
  const bool has_outside = runs.empty() && std::ranges::any_of(columns, is_outside);
  const auto is_next = [&](int64_t later, int64_t earlier) { return later == earlier + size; };
  const bool interleaves = direction == load && runs.empty() && !has_outside && width >= 16 && width % 2 == 0 &&
                           std::equal(columns.begin() + 2, columns.end(), columns.begin(), is_next);
  for (int64_t row = 0; row < height; ++row) {
    auto* const line = dense.row<std::byte>(row);
    if (is_outside(rows.offsets[row])) {
      strided(nullptr, outside, 0, width, line);
    } else if (!runs.empty()) {
      int64_t column = 0;
      for (const int64_t length : runs) {
        strided(rows.row<std::byte>(row), columns[column], size, length, line + column * size);
        column += length;
      }
    } else if (interleaves) {
      with_width(size, [&]<class T>(T) {
        interleave((rows + columns[0]).row<T>(row), (rows + columns[1]).row<T>(row), width, dense.row<T>(row));
      });
    } else if (const int64_t together = has_outside ? 0 : count_neighbours(rows.offsets + row, height - row)) {
      transpose({rows.base, rows.offsets + row}, together, columns, {dense.base, dense.offsets + row});
      row += together - 1;
    } else {
      scattered(rows.row<std::byte>(row), columns.data(), width, has_outside, line);
    }
  }
}

}  // namespace marquet::core::cpu
