#include "backends/cpu/products/grid.hpp"

#include <bit>
#include <cstring>

#include "backends/cpu/products/onion.hpp"
#include "ir/loops.hpp"

namespace marquet::core::cpu {
namespace {

// The part of a box that lies in the interior, and the offset of its first element.
std::pair<Box, int64_t> inner_part(const Grid& grid, Box box) {
  int64_t offset = grid.base;
  for (int axis = 0; axis < box.rank; ++axis) {
    const int64_t end =
        std::min(box.first[axis] + box.size[axis], grid.interior.first[axis] + grid.interior.size[axis]);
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

void fill(const Box& box, const Coordinates& pitches, uint32_t bits, std::byte* to) {
  int64_t rows = box.size[box.rank - 2], bytes = box.size[box.rank - 1] * pitches[box.rank - 1];
  const int64_t pitch = pitches[box.rank - 2];
  if (bytes == pitch) bytes *= std::exchange(rows, 1);
  for_each_matrix(box, pitches, pitches, [&](int64_t offset, int64_t /*same*/) {
    for (std::byte* row = to + offset; row != to + offset + rows * pitch; row += pitch) {
      if (std::rotl(bits, 8) == bits) {
        std::memset(row, static_cast<uint8_t>(bits), bytes);
      } else {
        std::fill_n(reinterpret_cast<uint32_t*>(row), bytes / 4, bits);
      }
    }
  });
}

// A formula that loads, and converts what it loads or gives one number where the load's guards fail.
struct ConvertedLoad {
  Instruction load;
  Conversion conversion;
  uint32_t border;
};

struct Border {
  Guards guards;
  double number;
};

// Peels the choices between a value and a border, as far as they have the same guards.
std::optional<Border> peel_border(Onion& x) {
  std::optional<Border> border;
  for (; x->op == Op::select; x = x.argument(1)) {
    const Instruction &inside = *x.argument(0), &number = *x.argument(2);
    if (inside.op != Op::inside || number.op != Op::constant || (border && border->guards != inside.guards)) break;
    if (!border) border = {inside.guards, is_float(number.type) ? number.real : static_cast<double>(number.integer)};
  }
  return border;
}

std::optional<ConvertedLoad> as_converted_load(Formula formula, Type type, std::span<const Type> types) {
  fold_numbers(formula);
  const std::map<int, ByteTable> no_tables;
  Onion x(formula, no_tables, formula.results[0]);
  if (x->type != register_type(type)) return {};
  const bool widens = x.peel_cast(u8, f32) || x.peel_cast(i8, f32);
  const std::optional border = peel_border(x);
  const std::optional coding = widens ? std::nullopt : x.peel_coding();
  if (x->op != Op::load || types[x->source] != x->type || (border && border->guards != x->guards)) return {};
  // Without a border of its own, a formula would quantize the zero that a failed load gives.
  if (coding && !border && !x->guards.empty()) return {};

  const double number = border ? border->number : 0;
  const uint32_t bits = is_byte(type) ? static_cast<uint8_t>(static_cast<int>(number)) * 0x01010101U
                                      : std::bit_cast<uint32_t>(static_cast<float>(number));
  if (coding) return {{*x, {Conversion::f32_to_codes, coding->quantizer}, bits}};
  if (is_byte(type)) return {{*x, {Conversion::of_bytes}, bits}};
  if (type == bf16 && x->type == f32 && bits == 0) return {{*x, {Conversion::f32_to_bf16}, bits}};
  if (type != f32) return {};
  return {{*x, {!widens ? Conversion::of_words : x->type == u8 ? Conversion::u8_to_f32 : Conversion::i8_to_f32}, bits}};
}

}  // namespace

std::optional<Grid> Grid::of(const Operand& operand, Type type, const Binding& binding) {
  const std::optional converted = as_converted_load(operand.formula, type, binding.types);
  if (!converted || converted->load.index[0].uses_data()) return {};
  const Instruction& load = converted->load;
  const int rank = static_cast<int>(operand.shape.size());
  const std::optional<Strided> strided = as_strided(load.index[0], rank);
  if (!strided) return {};

  const auto size = static_cast<int64_t>(size_of(load.type));
  Grid grid{&binding.machine.kernels, load.source,      binding(strided->base) * size, {}, {rank},
            converted->conversion,    converted->border};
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
    rest.size[axis] = before;
    if (before > 0) fill(rest, pitches, border, to);
    to += before * pitches[axis];
    rest.size[axis] = box.size[axis] - before - inner.size[axis];
    if (rest.size[axis] > 0) fill(rest, pitches, border, to + inner.size[axis] * pitches[axis]);
    rest.size[axis] = inner.size[axis];
  }
  const int rows = box.rank - 2;
  std::byte* const from = context.buffers[source] + offset;
  for_each_matrix(inner, strides, pitches, [&, &inner = inner](int64_t source_offset, int64_t target_offset) {
    kernels->copy_rows(conversion, {from + source_offset, strides[rows]}, {to + target_offset, pitches[rows]},
                       inner.size[rows], inner.size[rows + 1]);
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
