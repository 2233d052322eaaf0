#include "backends/cpu/formula/access.hpp"

#include "backends/cpu/formula/mover.hpp"

namespace marquet::core::cpu {
namespace {

void pad_table(int64_t* offsets, int64_t count) { std::fill_n(offsets + count, chain_rows, offsets[count - 1]); }

// How many rows, from `first` and before `end`, follow each other without a gap in both tables.
int64_t count_adjoining(Rows some, Rows others, int64_t first, int64_t end, int64_t row_bytes) {
  const auto follows = [&](Rows rows, int64_t row) { return rows.offsets[row] == rows.offsets[row - 1] + row_bytes; };
  int64_t row = first + 1;
  while (row < end && follows(some, row) && follows(others, row)) ++row;
  return row - first;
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
  const int64_t height = size == 4 && !is_window() ? chunk.height(spread()) : chunk.rows, width = chunk.width(spread());
  int64_t* const offsets = row_parts(*locator, chunk, height, context.scratch);
  const int64_t step = run ? run->step : (spread() & by_column) != 0 ? size : 0;
  std::byte* const base = context.buffers[source] + (run ? run->first : 0) + chunk.columns.first * step;
  if (locator->has_guards() && std::any_of(offsets, offsets + height, is_outside)) {
    // Such rows are sent to one that holds the fill value, or that takes what is stored.
    const int64_t length = width * std::max<int64_t>(1, step / size);
    std::byte* const spare = context.scratch.take(length * size);
    fill_elements(size, fill, length, spare);
    for (int64_t row = 0; row < height; ++row) offsets[row] = is_outside(offsets[row]) ? spare - base : offsets[row];
  }
  // Short rows that the data chooses are more than the processor can foresee.
  const bool is_foreseen = !locator->is_irregular() || spread() != by_point || width * size > 1024;
  for (int64_t row = 0; !is_foreseen && row < height; ++row) {
    for (int64_t byte = 0; byte < width * size; byte += 64) __builtin_prefetch(base + offsets[row] + byte, 0, 2);
  }
  pad_table(offsets, height);
  return {base, offsets};
}

Window Access::window_of(Range columns) const {
  const auto within = [&](int64_t column) {
    return static_cast<int32_t>(std::clamp<int64_t>(column - columns.first, 0, columns.count));
  };
  return {within(run->columns.first), within(run->columns.end()), static_cast<uint32_t>(fill)};
}

std::optional<Matrix> Access::in_place(const Chunk& chunk, std::span<const Matrix> matrices,
                                       const Context& context) const {
  if (chunk.strips.size() > 1 || manner == Manner::added) return {};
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
  const auto size = static_cast<int64_t>(size_of(type));
  const Mover mover{manner == Manner::added ? Mover::add
                    : is_store              ? Mover::store
                                            : Mover::load,
                    manner == Manner::streamed, size, fill, kernels};
  if (!locator || (locator->is_contiguous() && width > 1)) {
    const Rows lines = rows(chunk, matrices, context);
    for (int64_t row = 0, count = 0; row < height; row += count) {
      count = count_adjoining(lines, other, row, height, width * size);
      mover.strided(lines.base, lines.offsets[row], size, count * width, other.row<std::byte>(row));
    }
  } else if (locator->has_point_part() || (width == 1 && spread() == locator->spread())) {
    auto* const offsets = context.scratch.take<int64_t>(height * width);
    locator->points(chunk, offsets, context.scratch);
    for (int64_t row = 0, count = 0; row < height; row += count) {
      count = count_adjoining(other, other, row, height, width * size);
      mover.scattered(context.buffers[source], offsets + row * width, count * width, locator->has_guards(),
                      other.row<std::byte>(row));
    }
  } else {
    const Rows lines{context.buffers[source], row_parts(*locator, chunk, height, context.scratch)};
    if (run) return mover.matrix(lines, height, *run, {chunk.columns.first, width}, other, context.scratch);
    const std::span columns(context.scratch.take<int64_t>(width), width);
    locator->columns(chunk, columns.data(), context.scratch);
    if ((locator->spread() & by_column) == 0) std::ranges::fill(columns, int64_t{columns[0]});
    mover.matrix(lines, height, columns, other, context.scratch);
  }
}

}  // namespace marquet::core::cpu
