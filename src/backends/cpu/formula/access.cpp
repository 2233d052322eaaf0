#include "backends/cpu/formula/access.hpp"

#include <cstring>

namespace marquet::core::cpu {
namespace {

void pad_table(int64_t* offsets, int64_t count) { std::fill_n(offsets + count, chain_rows, offsets[count - 1]); }

template <class Function>
void with_width(int64_t bytes, Function function) {
  if (bytes == 4) return function(uint32_t{});
  if (bytes == 8) return function(uint64_t{});
  return bytes == 2 ? function(uint16_t{}) : function(uint8_t{});
}

// Moves elements between scattered places and a dense matrix.
template <class T>
struct Mover {
  bool is_store;
  T fill;

  void elements(std::byte* base, const int64_t* offsets, int64_t count, bool is_guarded, T* dense) const {
    const auto at = [&](int64_t i) -> T& { return *reinterpret_cast<T*>(base + offsets[i]); };
    if (is_store) {
      for (int64_t i = 0; i < count; ++i) {
        if (!is_guarded || !is_outside(offsets[i])) at(i) = dense[i];
      }
    } else if (is_guarded) {
      for (int64_t i = 0; i < count; ++i) dense[i] = is_outside(offsets[i]) ? fill : at(i);
    } else {
      _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; ++i) dense[i] = at(i);
    }
  }

  // Strided windows read every other element, which the compiler can vectorise.
  void alternate(const std::byte* base, int64_t offset, int64_t count, T* __restrict dense) const {
    if (is_outside(offset)) return static_cast<void>(std::fill_n(dense, count, fill));
    const auto* const from = reinterpret_cast<const T*>(base + offset);
    for (int64_t i = 0; i < count; ++i) dense[i] = from[2 * i];
  }

  // Depth-to-space takes its elements from two rows in turn.
  void interleave(const std::byte* base, const int64_t* offsets, int64_t count, T* __restrict dense) const {
    const auto* const even = reinterpret_cast<const T*>(base + offsets[0]);
    const auto* const odd = reinterpret_cast<const T*>(base + offsets[1]);
    for (int64_t i = 0; i < count / 2; ++i) {
      dense[2 * i] = even[i];
      dense[2 * i + 1] = odd[i];
    }
  }

  void run(std::byte* base, int64_t offset, int64_t count, T* dense) const {
    if (is_outside(offset)) {
      if (!is_store) std::fill_n(dense, count, fill);
    } else if (is_store) {
      std::memcpy(base + offset, dense, count * sizeof(T));
    } else {
      std::memcpy(dense, base + offset, count * sizeof(T));
    }
  }
};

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

template <class T>
void move_matrix(Mover<T> mover, Rows rows, int64_t height, const int64_t* columns, int64_t width, Rows dense,
                 const Kernels& kernels, Scratch scratch) {
  constexpr int64_t size = sizeof(T), shortest_run = 6;
  auto* const lengths = scratch.take<int64_t>(width);
  const bool alternates = !mover.is_store && width > 2 && columns[width / 2] - columns[width / 2 - 1] == 2 * size;
  int64_t runs = 0;
  for (int64_t column = 0; column < width; column += lengths[runs++]) {
    lengths[runs] = run_length(columns + column, width - column, alternates ? 2 * size : size);
  }
  const bool has_runs = runs * shortest_run <= width, is_guarded = std::any_of(columns, columns + width, is_outside);

  const bool interleaves = !mover.is_store && !is_guarded && !has_runs && width >= 16 && width % 2 == 0 &&
                           std::equal(columns + 2, columns + width, columns,
                                      [](int64_t later, int64_t earlier) { return later == earlier + size; });

  for (int64_t row = 0; row < height; ++row) {
    T* const line = dense.row<T>(row);
    if (is_outside(rows.offsets[row])) {
      mover.run(nullptr, outside, width, line);
    } else if (interleaves) {
      mover.interleave(rows.row<std::byte>(row), columns, width, line);
    } else if (has_runs) {
      for (int64_t run = 0, column = 0; run < runs; column += lengths[run++]) {
        alternates ? mover.alternate(rows.row<std::byte>(row), columns[column], lengths[run], line + column)
                   : mover.run(rows.row<std::byte>(row), columns[column], lengths[run], line + column);
      }
    } else if (const int64_t together = size == 4 && !is_guarded ? run_length(rows.offsets + row, height - row, 4) : 1;
               together >= shortest_run) {
      const Rows scattered{rows.row<std::byte>(row), columns}, gathered{dense.base, dense.offsets + row};
      mover.is_store ? kernels.transpose(gathered, scattered, together, width)
                     : kernels.transpose(scattered, gathered, width, together);
      row += together - 1;
    } else {
      mover.elements(rows.row<std::byte>(row), columns, width, is_guarded, line);
    }
  }
}

// The row parts of a locator, with an entry for each row even if they are all the same.
int64_t* row_parts(const Locator& locator, const Chunk& chunk, int64_t height, Scratch& scratch) {
  auto* const offsets = scratch.take<int64_t>(height + chain_rows);
  locator.rows(chunk, offsets, scratch);
  if ((locator.spread() & by_row) == 0) std::fill_n(offsets, height, *offsets);
  return offsets;
}

}  // namespace

const int64_t* even_offsets(int64_t count, int64_t pitch, Scratch& scratch) {
  auto* const offsets = scratch.take<int64_t>(count + chain_rows);
  count_up(0, pitch, count, offsets);
  pad_table(offsets, count);
  return offsets;
}

Rows rows_of(Matrix matrix, std::span<const Strip> strips, int64_t count, Scratch& scratch) {
  auto* const offsets = scratch.take<int64_t>(count + chain_rows);
  int64_t* next = offsets;
  for (const Strip strip : strips) next = count_up(strip.place * matrix.pitch, matrix.pitch, strip.count, next);
  pad_table(offsets, count);
  return {matrix.data, offsets};
}

void Access::look_ahead(const Chunk& chunk, Lookahead& lookahead, Context& context) const {
  if (!locator || locator->spread() != by_point || locator->is_irregular()) return;
  const auto size = static_cast<int64_t>(size_of(type));
  int64_t first = chunk.columns.first * size, last = first + (chunk.columns.count - 1) * size;
  if (!locator->is_contiguous()) {
    const std::span columns(context.scratch.take<int64_t>(chunk.columns.count), chunk.columns.count);
    locator->columns(chunk, columns.data(), context.scratch);
    first = last = std::ranges::max(columns);
    for (const int64_t offset : columns) first = is_outside(offset) ? first : std::min(first, offset);
    if (is_outside(first) || last - first > 2 * chunk.columns.count * size) return;
  }
  int64_t* const offsets = row_parts(*locator, chunk, chunk.rows, context.scratch);
  // An offset of the column may be needed to bring that of the row inside the buffer.
  for (int64_t row = 0; row < chunk.rows; ++row) offsets[row] += first;
  lookahead.add({context.buffers[source], offsets}, chunk.rows, last - first + size, is_store);
}

Rows Access::rows(const Chunk& chunk, std::span<const Matrix> matrices, Context& context) const {
  const auto size = static_cast<int64_t>(size_of(type));
  if (!locator) return rows_of(matrices[source], chunk.strips, chunk.rows, context.scratch) + chunk.place * size;
  const int64_t height = size == 4 && !window ? chunk.height(spread()) : chunk.rows, width = chunk.width(spread());
  int64_t* const offsets = row_parts(*locator, chunk, height, context.scratch);
  const int64_t step = window ? window->step : (spread() & by_column) != 0 ? size : 0;
  std::byte* const base = context.buffers[source] + (window ? window->first : 0) + chunk.columns.first * step;
  if (locator->has_guards() && std::any_of(offsets, offsets + height, is_outside)) {
    // Such rows are sent to one that holds the fill value, or that takes what is stored.
    const int64_t length = width * std::max<int64_t>(1, step / size);
    std::byte* const spare = context.scratch.take(length * size);
    with_width(size, [&]<class T>(T) { std::fill_n(reinterpret_cast<T*>(spare), length, static_cast<T>(fill)); });
    for (int64_t row = 0; row < height; ++row) offsets[row] = is_outside(offsets[row]) ? spare - base : offsets[row];
  }
  pad_table(offsets, height);
  return {base, offsets};
}

Window Access::window_of(Range columns) const {
  const auto within = [&](int64_t column) {
    return static_cast<int32_t>(std::clamp<int64_t>(column - columns.first, 0, columns.count));
  };
  return {within(window->columns.first), within(window->columns.end()), static_cast<uint32_t>(fill)};
}

std::optional<Matrix> Access::in_place(const Chunk& chunk, std::span<const Matrix> matrices,
                                       const Context& context) const {
  if (chunk.strips.size() > 1) return {};
  const auto size = static_cast<int64_t>(size_of(type));
  const Strip strip = chunk.strips[0];
  if (!locator)
    return Matrix{matrices[source].row<std::byte>(strip.place) + chunk.place * size, matrices[source].pitch};
  const auto even = locator->even_rows();
  if (!even) return {};
  const auto [first, pitch] = *even;
  return Matrix{context.buffers[source] + first + strip.row * pitch + chunk.columns.first * size, pitch};
}

std::byte* Access::block(const Chunk& chunk, std::span<const Matrix> matrices, const Context& context) const {
  const std::optional<Matrix> matrix = in_place(chunk, matrices, context);
  const int64_t row_bytes = chunk.width(spread()) * static_cast<int64_t>(size_of(type));
  return matrix && (chunk.height(spread()) == 1 || matrix->pitch == row_bytes) ? matrix->data : nullptr;
}

void Access::move(const Chunk& chunk, std::span<const Matrix> matrices, Rows other, const Kernels& kernels,
                  Context context) const {
  const int64_t height = chunk.height(spread()), width = chunk.width(spread());
  with_width(static_cast<int64_t>(size_of(type)), [&]<class T>(T) {
    const Mover<T> mover{is_store, static_cast<T>(fill)};
    // Columns that only one row shares are not worth searching for runs.
    const bool is_own_spread = locator && chunk.count(locator->spread()) == height * width;
    if (!locator || (locator->is_contiguous() && width > 1)) {
      const Rows lines = rows(chunk, matrices, context);
      for (int64_t row = 0, count = 0, bytes = width * sizeof(T); row < height; row += count) {
        const auto follows = [&](const Rows& of) { return of.offsets[row + count] == of.offsets[row] + count * bytes; };
        count = 1;
        while (row + count < height && follows(lines) && follows(other)) ++count;
        streams ? kernels.stream(other.row<std::byte>(row), count * bytes, lines.row<std::byte>(row))
                : mover.run(lines.base, lines.offsets[row], count * width, other.row<T>(row));
      }
    } else if (locator->has_point_part() ||
               ((width == 1 || (height == 1 && locator->is_irregular())) && is_own_spread)) {
      auto* const offsets = context.scratch.take<int64_t>(height * width);
      locator->points(chunk, offsets, context.scratch);
      for (int64_t row = 0, count = 0; row < height; row += count) {
        count = run_length(other.offsets + row, height - row, width * sizeof(T));
        mover.elements(context.buffers[source], offsets + row * width, count * width, locator->has_guards(),
                       other.row<T>(row));
      }
    } else {
      const Rows lines{context.buffers[source], row_parts(*locator, chunk, height, context.scratch)};
      auto* const columns = context.scratch.take<int64_t>(width);
      locator->columns(chunk, columns, context.scratch);
      if ((locator->spread() & by_column) == 0) std::fill_n(columns, width, *columns);
      move_matrix(mover, lines, height, columns, width, other, kernels, context.scratch);
    }
  });
}

}  // namespace marquet::core::cpu
