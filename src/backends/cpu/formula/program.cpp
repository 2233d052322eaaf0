#include "backends/cpu/formula/program.hpp"

#include "backends/cpu/formula/cells.hpp"
#include "backends/cpu/formula/chain_writer.hpp"

namespace marquet::core::cpu {

Program::Program(const Formula& formula, const Shape& shape, const Binding& binding, std::optional<Type> stored)
    : kernels_(&binding.machine.kernels), symbols_(binding.symbols), formula_(formula) {
  const Integers extents = binding(shape);
  columns_ = extents.back();
  rows_ = element_count(extents) / columns_;
  fold_numbers(formula_);
  absorb_borders(formula_, binding.types);
  split_guards(formula_, static_cast<int>(shape.size()) - 1);
  tables_ = tabulate_bytes(formula_);
  for (int n = 0; n < std::ssize(formula.results); ++n) {
    formula_.code.push_back({Op::store, formula_.result(n).type, {formula_.results[n], -1, -1}, n});
  }
  lines_.resize(formula_.code.size());
  for (int n = 0; n < std::ssize(lines_); ++n) describe(n, extents, binding, stored);
  write_chain(choose_cells());
  only_gathers_ = only_gathers();

  // Whatever is not read in place is held for a whole chunk, which should stay in the first cache.
  const auto is_held = [&](int n) {
    return spreads_[n] == by_point && (lines_[n].is_cells || (lines_[n].access && !lines_[n].access->is_direct()));
  };
  const bool holds_points = std::ranges::any_of(cell_lines_, is_held) || std::ranges::any_of(operand_lines_, is_held);
  const auto is_gathered = [&](const Line& line) { return line.access && !line.access->is_direct(); };
  const bool may_transpose = rows_ >= 16 && std::ranges::any_of(lines_, is_gathered);
  if (only_gathers_) {
    chunk_columns_ = 1024;
    chunk_rows_ = round_up(16384 / std::clamp<int64_t>(columns_, 16, chunk_columns_), 16);
    return;
  }
  chunk_columns_ = may_transpose ? 128 : holds_points ? 1024 : 2048;
  chunk_rows_ = holds_points ? round_up((may_transpose ? 2048 : 1024) / std::min(columns_, chunk_columns_),
                                        may_transpose    ? 16
                                        : columns_ < 512 ? chain_rows
                                                         : 1)
                             : 256;
}

void Program::describe(int number, const Integers& extents, const Binding& binding, std::optional<Type> stored) {
  const Instruction& step = formula_.code[number];
  Line& line = lines_[number];
  const auto locator = [&](Expr position, size_t unit) {
    return Locator(position, step.guards, static_cast<int64_t>(unit), extents, binding.symbols, spreads_);
  };
  Spread spread = by_nothing;
  if (step.op == Op::result) {
    line.access = {step.type, step.source, {}};
  } else if (step.op == Op::store && step.index.empty()) {
    line.access = {stored.value_or(step.type), step.source, {}, true};
  } else if (step.accesses_memory()) {
    const Type type = binding.types[step.source];
    line.access = {type, step.source, locator(step.index[0], size_of(type)), step.op == Op::store};
    const Number fill = number_of(step);
    narrow(type, &fill, 1, reinterpret_cast<std::byte*>(&line.access->fill));
  } else if (step.op == Op::position || step.op == Op::inside || step.op == Op::bound) {
    line.position = locator(step.op == Op::position ? step.index[0] : 0, 1);
    spread = line.position->spread();
  }
  for (int n = 0; n < arity(step.op); ++n) spread = spread | spreads_[step.arguments[n]];
  spreads_.push_back(line.access ? line.access->spread() : spread);
}

// Returns how often the chain reads each instruction.
std::vector<int> Program::choose_cells() {
  std::vector<int> uses(lines_.size());
  for (size_t n = lines_.size(); n-- > 0;) {
    const Instruction& step = formula_.code[n];
    Line& line = lines_[n];
    line.is_needed |= step.op == Op::store || step.op == Op::bound;
    if (!line.is_needed) continue;
    // A chain repeats only whole lanes along a row.
    const bool repeats_narrow = line.access && size_of(line.access->type) != 4 && (spreads_[n] & by_column) == 0;
    const bool is_computed_once = spreads_[n] == by_nothing && arity(step.op) > 0;
    line.is_cells |= repeats_narrow || is_computed_once || !ChainWriter::can_compute(formula_, step);
    for (int k = 0; k < arity(step.op); ++k) {
      Line& argument = lines_[step.arguments[k]];
      argument.is_needed = true;
      argument.is_cells |= line.is_cells;
      uses[step.arguments[k]] += line.is_cells ? 0 : 1;
    }
  }
  return uses;
}

void Program::write_chain(std::vector<int> uses) {
  constexpr std::array fetches{ChainStep::uniform, ChainStep::per_row, ChainStep::per_column, ChainStep::lanes};
  ChainWriter writer(formula_, uses);
  for (int n = 0; n < std::ssize(lines_); ++n) {
    const Instruction& step = formula_.code[n];
    const Line& line = lines_[n];
    if (line.is_cells) cell_lines_.push_back(n);
    if (!line.is_needed || (line.is_cells && uses[n] == 0)) continue;
    if (step.op == Op::constant || (!line.is_cells && !line.access && !tables_.contains(n))) {
      writer.compute(n);
      continue;
    }
    const auto operand = static_cast<uint32_t>(operand_lines_.size());
    operand_lines_.push_back(n);
    if (step.op == Op::store) {
      writer.store(step.arguments[0], line.access->type, operand);
    } else if (!line.is_cells && !line.access) {
      writer.look_up(n, operand);
    } else {
      const bool is_whole = line.is_cells || size_of(line.access->type) == 4;
      writer.define(n, is_whole ? fetches[spreads_[n]] : ChainWriter::fetch_of(line.access->type), operand);
    }
  }
  steps_ = shortened(writer.steps);
  slots_ = writer.slots;
}

// Such a copy needs no chain, and its elements can go straight to their rows.
bool Program::only_gathers() const {
  if (!cell_lines_.empty() || operand_lines_.size() != 2) return false;
  const std::optional<Access>&load = lines_[operand_lines_[0]].access, &store = lines_[operand_lines_[1]].access;
  if (!load || !store || !load->locator || !store->locator || load->is_store || !store->is_store) return false;
  return formula_.code[operand_lines_[1]].arguments[0] == operand_lines_[0] && load->source != store->source &&
         load->type == store->type && load->type != boolean && store->is_direct() && !load->is_direct() &&
         load->spread() == by_point && !load->locator->has_point_part();
}

void Program::check_bounds(int number, const Chunk& chunk, Number* out, Context context) const {
  const Instruction& step = formula_.code[number];
  const Locator& guards = *lines_[number].position;
  const Cells holds{context.scratch.take<Number>(chunk.count(guards.spread())), guards.spread()};
  guards.points(chunk, &holds.data->integer, context.scratch);
  const Number* const offsets = spread_out(holds, spreads_[number], chunk, context.scratch);
  const Number* const positions = spread_out(chunk.cells[step.arguments[0]], spreads_[number], chunk, context.scratch);
  const int64_t extent = evaluate(step.index[0], {.symbols = symbols_});
  bool strays = false;
  for (int64_t i = 0, count = chunk.count(spreads_[number]); i < count; ++i) {
    const int64_t position = is_outside(offsets[i].integer) ? 0 : positions[i].integer;
    out[i].integer = std::max<int64_t>(0, std::min(position, extent - 1));
    strays |= !is_outside(offsets[i].integer) && (position < 0 || position >= extent);
  }
  if (strays) *context.fault = Fault::index_out_of_range;
}

Number* Program::compute_cells(int number, const Chunk& chunk, std::span<const Matrix> matrices, Context& outer) const {
  const Instruction& step = formula_.code[number];
  const Line& line = lines_[number];
  const int64_t count = chunk.count(spreads_[number]);
  auto* const out = outer.scratch.take<Number>(count);
  Context context = outer;
  const auto argument = [&](int n) {
    return spread_out(chunk.cells[step.arguments[n]], spreads_[number], chunk, context.scratch);
  };
  if (step.op == Op::constant) {
    *out = number_of(step);
  } else if (step.op == Op::bound) {
    check_bounds(number, chunk, out, context);
  } else if (line.position) {
    line.position->points(chunk, &out->integer, context.scratch);
    for (int64_t i = 0; step.op == Op::inside && i < count; ++i) out[i].integer = is_outside(out[i].integer) ? 0 : 1;
  } else if (line.access) {
    // Elements of eight bytes are numbers already.
    const bool is_wide = size_of(line.access->type) == 8, is_store = step.op == Op::store;
    Number* const numbers = is_store ? const_cast<Number*>(argument(0)) : out;
    std::byte* const dense = is_wide ? reinterpret_cast<std::byte*>(numbers) : context.scratch.take(count * 4);
    if (is_store && !is_wide) narrow(line.access->type, numbers, count, dense);
    line.access->move(chunk, matrices, dense, *kernels_, context);
    if (!is_store && !is_wide) widen(line.access->type, dense, count, numbers);
  } else if (const auto table = tables_.find(number); table != tables_.end()) {
    const Number* const bytes = argument(0);
    for (int64_t i = 0; i < count; ++i)
      out[i].integer = read_integer(step.type, table->second.data(), bytes[i].integer & 255);
  } else if (step.op == Op::select) {
    const Number *const condition = argument(0), *const then = argument(1), *const otherwise = argument(2);
    for (int64_t i = 0; i < count; ++i)
      out[i].integer = condition[i].integer != 0 ? then[i].integer : otherwise[i].integer;
  } else {
    const Number* const left = argument(0);
    const Number* const right = arity(step.op) == 2 ? argument(1) : left;
    compute_all(step.op, step.type, formula_.code[step.arguments[0]].type, left, right, count, out);
  }
  return out;
}

void Program::run_chunk(Chunk chunk, std::span<const Matrix> matrices, Context context) const {
  if (only_gathers_) {
    const Rows stored = lines_[operand_lines_[1]].access->rows(chunk, matrices, context);
    return lines_[operand_lines_[0]].access->move_rows(chunk, stored, *kernels_, context);
  }
  if (!cell_lines_.empty()) {
    auto* const cells = context.scratch.take<Cells>(std::ssize(lines_));
    chunk.cells = cells;
    for (const int n : cell_lines_) cells[n] = {compute_cells(n, chunk, matrices, context), spreads_[n]};
  }
  if (steps_.empty()) return;

  auto* const operands = context.scratch.take<Rows>(std::ssize(operand_lines_));
  for (size_t k = 0; k < operand_lines_.size(); ++k) {
    const int n = operand_lines_[k];
    const Line& line = lines_[n];
    if (!line.is_cells && !line.access) {
      operands[k] = {reinterpret_cast<std::byte*>(const_cast<uint8_t*>(tables_.at(n).data()))};
      continue;
    }
    if (!line.is_cells && line.access->is_direct()) {
      operands[k] = line.access->rows(chunk, matrices, context);
      continue;
    }
    const Spread spread = spreads_[n];
    const int64_t size = line.is_cells ? 4 : static_cast<int64_t>(size_of(line.access->type));
    const int64_t pitch = (spread & by_row) != 0 ? chunk.width(spread) * size : 0;
    operands[k] = {context.scratch.take(chunk.count(spread) * size), even_offsets(chunk.rows, pitch, context.scratch)};
    if (line.is_cells) {
      narrow(formula_.code[n].type == f32 ? f32 : i32, chunk.cells[n].data, chunk.count(spread), operands[k].base);
    } else if (!line.access->is_store) {
      line.access->move(chunk, matrices, operands[k].base, *kernels_, context);
    }
  }
  kernels_->chain({steps_, operands, chunk.rows, chunk.columns.count, context.scratch.take(slots_ * chain_slot_bytes)});
  for (size_t k = 0; k < operand_lines_.size(); ++k) {
    const std::optional<Access>& access = lines_[operand_lines_[k]].access;
    if (access && access->is_store && !access->is_direct())
      access->move(chunk, matrices, operands[k].base, *kernels_, context);
  }
}

void Program::look_ahead(const Tile& tile, Lookahead& lookahead, Context& context) const {
  Chunk chunk{tile, 0};
  for (const Strip& strip : tile.strips) chunk.rows += strip.count;
  for (const int n : operand_lines_) {
    if (lines_[n].access) lines_[n].access->look_ahead(chunk, lookahead, context);
  }
}

void Program::run(const Tile& tile, std::span<const Matrix> matrices, Context context) const {
  auto* const strips = context.scratch.take<Strip>(std::ssize(tile.strips));
  const Strip* next = tile.strips.data();
  const Strip* const end = next + tile.strips.size();
  for (int64_t done = 0; next != end;) {
    size_t count = 0;
    int64_t rows = 0;
    while (next != end && rows < chunk_rows_) {
      const int64_t taken = std::min(next->count - done, chunk_rows_ - rows);
      strips[count++] = {next->row + done, taken, next->place + done};
      rows += taken;
      done += taken;
      if (done == next->count) ++next, done = 0;
    }
    for (int64_t column = 0; column < tile.columns.count; column += chunk_columns_) {
      const Range columns{tile.columns.first + column, std::min(chunk_columns_, tile.columns.count - column)};
      run_chunk({{{strips, count}, columns}, rows, column}, matrices, context);
    }
  }
}

}  // namespace marquet::core::cpu
