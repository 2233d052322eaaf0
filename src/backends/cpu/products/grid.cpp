#include "backends/cpu/products/grid.hpp"

#include <cmath>
#include <cstring>

#include "backends/cpu/formula/simplify.hpp"
#include "ir/loops.hpp"

namespace marquet::core::cpu {
namespace {

// The part of a box that lies in the interior, and the offset of its first element.
std::pair<Box, int64_t> inner_part(const Grid& grid, Box box) {
  int64_t offset = grid.base;
  for (int axis = 0; axis < box.rank; ++axis) {
    const int64_t end = std::min(box.first[axis] + box.size[axis], grid.interior.first[axis] + grid.interior.size[axis]);
    box.first[axis] = std::max(box.first[axis], grid.interior.first[axis]);
    box.size[axis] = std::max<int64_t>(0, end - box.first[axis]);
    offset += box.first[axis] * grid.strides[axis];
  }
  return {box, offset};
}

// Calls `visit` for each matrix of the last two axes.
template <class Visit>
void for_each_matrix(Box box, const Coordinates& pitches, const Coordinates& other_pitches, Visit visit) {
  --box.rank;
  box.for_each_line(pitches, other_pitches, visit);
}

void fill(const Box& box, const Coordinates& pitches, uint8_t value, std::byte* to) {
  const int64_t rows = box.size[box.rank - 2], pitch = pitches[box.rank - 2];
  const int64_t bytes = box.size[box.rank - 1] * pitches[box.rank - 1];
  for_each_matrix(box, pitches, pitches, [&](int64_t offset, int64_t /*same*/) {
    if (bytes == pitch) return static_cast<void>(std::memset(to + offset, value, rows * bytes));
    for (int64_t row = 0; row < rows; ++row) std::memset(to + offset + row * pitch, value, bytes);
  });
}

}  // namespace

std::optional<Grid> Grid::of(const Operand& operand, Type type, const Binding& binding) {
  Formula formula = operand.formula;
  absorb_borders(formula, binding.types);
  const Instruction& load = formula.result();
  const int rank = static_cast<int>(operand.shape.size());
  if (load.op != Op::load || binding.types[load.source] != type || load.index[0].uses_data()) return {};
  const std::optional<Strided> strided = as_strided(load.index[0], rank);
  const bool is_zero = load.integer == 0 && load.real == 0 && !std::signbit(load.real);
  if (!strided || (!is_zero && size_of(type) > 1)) return {};

  const auto size = static_cast<int64_t>(size_of(type));
  Grid grid{&binding.machine.kernels, load.source, binding(strided->base) * size, {}, {rank},
            static_cast<uint8_t>(load.integer)};
  const Index axes = axes_of(operand.shape);
  for (int axis = 0; axis < rank; ++axis) {
    grid.strides[axis] = binding(strided->strides[axis]) * size;
    grid.interior.size[axis] = binding(operand.shape[axis]);
  }
  for (const Guard& guard : load.guards) {
    const auto axis = std::ranges::find_if(axes, [&](Expr position) {
      return !position.is_constant() && (position - guard.position).axes() == 0 && !guard.position.uses_data();
    });
    if (axis == axes.end() || guard.extent.axes() != 0 || guard.extent.uses_data()) return {};
    Box allowed = grid.interior;
    allowed.first[axis - axes.begin()] = binding(*axis - guard.position);
    allowed.size[axis - axes.begin()] = binding(guard.extent);
    grid.interior = inner_part(grid, allowed).first;
  }
  if (grid.strides[rank - 1] != size) return {};
  return grid;
}

void Grid::copy(const Box& box, const Coordinates& pitches, std::byte* to, const Context& context) const {
  const auto [inner, offset] = inner_part(*this, box);
  if (std::ranges::count(std::span(inner.size).first(box.rank), 0) > 0) return fill(box, pitches, border, to);
  // Peels the border off one axis after another.
  Box rest = box;
  for (int axis = 0; axis < box.rank; ++axis) {
    const int64_t before = inner.first[axis] - box.first[axis];
    if ((rest.size[axis] = before) > 0) fill(rest, pitches, border, to);
    to += before * pitches[axis];
    if ((rest.size[axis] = box.size[axis] - before - inner.size[axis]) > 0)
      fill(rest, pitches, border, to + inner.size[axis] * pitches[axis]);
    rest.size[axis] = inner.size[axis];
  }
  const int rows = box.rank - 2;
  std::byte* const from = context.buffers[source] + offset;
  for_each_matrix(inner, strides, pitches, [&, &inner = inner](int64_t source_offset, int64_t target_offset) {
    kernels->copy_rows({from + source_offset, strides[rows]}, {to + target_offset, pitches[rows]}, inner.size[rows],
                       inner.size[rows + 1] * strides[rows + 1]);
  });
}

void Grid::look_ahead(const Box& box, Lookahead& lookahead, Context& context) const {
  auto [lines, offset] = inner_part(*this, box);
  if (std::ranges::count(std::span(lines.size).first(box.rank), 0) > 0) return;
  --lines.rank;
  int64_t bytes = lines.size[lines.rank] * strides[lines.rank];
  if (strides[lines.rank - 1] == bytes) bytes *= lines.size[--lines.rank];
  lookahead.add({context.buffers[source] + offset, lines.offsets(strides, context.scratch)}, lines.points(), bytes,
                false);
}

}  // namespace marquet::core::cpu
