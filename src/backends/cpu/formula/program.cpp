#include "backends/cpu/formula/program.hpp"

#include <hwy/cache_control.h>

#include "backends/cpu/formula/chain_writer.hpp"

namespace marquet::core::cpu {

Program::Program(const Formula& formula, const Shape& shape, const Binding& binding, std::optional<Type> stored,
                 Manner manner)
    : kernels_(&binding.machine.kernels), symbols_(binding.symbols), formula_(formula), manner_(manner) {
  const Integers extents = binding(shape);
  columns_ = extents.back();
  rows_ = element_count(extents) / columns_;
  fold_numbers(formula_);
  absorb_borders(formula_, binding.types);
  split_guards(formula_, static_cast<int>(shape.size()) - 1);
  absorb_negative_positions(formula_);
  tables_ = tabulate_bytes(formula_);
  for (int n = 0; n < std::ssize(formula.results); ++n) {
    formula_.code.push_back({Op::store, formula_.result(n).type, {formula_.results[n], -1, -1}, n});
  }
  lines_.resize(formula_.code.size());
  for (int n = 0; n < std::ssize(lines_); ++n) describe(n, extents, binding, stored);
  choose_cells();
  hoist_cells();
  link_stores();
  write_chain();
  const auto copy = only_copy();
  if (copy && copy->second->is_direct()) {
    // A chain is quicker on short rows, and the C library on long ones.
    const int64_t shortest = copy->first->is_direct() && manner != Manner::streamed ? 2048 : 512;
    only_moves_ =
        copy->first->is_held() || copy->second->is_held() || columns_ * size_of(copy->first->type) >= shortest;
    if (only_moves_ && manner == Manner::streamed) lines_[operand_lines_[0]].access->manner = manner;
  }
  choose_chunks();
}

void Program::describe(int number, const Integers& extents, const Binding& binding, std::optional<Type> stored) {
  const Instruction& step = formula_.code[number];
  Line& line = lines_[number];
  const auto locator = [&](Expr position, size_t unit) {
    return Locator(position, step.guards, static_cast<int64_t>(unit), extents, binding, spreads_);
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
    kernels_->cells->narrow(type, &fill, 1, reinterpret_cast<std::byte*>(&line.access->fill));
    if (!line.access->is_direct()) line.access->run = line.access->locator->run();
    if (step.op == Op::store && manner_ == Manner::added) line.access->manner = manner_;
  } else if (step.op == Op::position || step.op == Op::inside || step.op == Op::bound) {
    line.position = locator(step.op == Op::position ? step.index[0] : 0, 1);
    spread = line.position->spread();
  }
  for (int n = 0; n < arity(step.op); ++n) spread = spread | spreads_[step.arguments[n]];
  spreads_.push_back(line.access ? line.access->spread() : spread);
}

void Program::choose_cells() {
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
    }
  }
}

// A chain computes everything at every point. What follows from cells that hold for a whole row or column, as the
// weights of an interpolation do, is better computed with them, if that gives the same bits.
void Program::hoist_cells() {
  constexpr int64_t fewest_repeats = 32;
  for (size_t n = 0; n < lines_.size(); ++n) {
    const Instruction& step = formula_.code[n];
    const auto is_cells = [&](int argument) { return argument >= 0 && lines_[argument].is_cells; };
    const auto is_ready = [&](int argument) {
      return argument < 0 || is_cells(argument) || formula_.code[argument].op == Op::constant;
    };
    const bool repeats = spreads_[n] != by_point && (spreads_[n] == by_row ? columns_ : rows_) >= fewest_repeats;
    const bool is_exact = step.op >= Op::add && step.op != Op::power && step.op != Op::atan2;
    // Cells that are stored need no chain either.
    const bool is_store = step.op == Op::store && is_cells(step.arguments[0]) && is_by_point(step.arguments[0]) &&
                          size_of(lines_[n].access->type) != 2;
    if (!lines_[n].is_needed || !(is_store || (repeats && is_exact)) || !std::ranges::all_of(step.arguments, is_ready))
      continue;
    lines_[n].is_cells = true;
    for (int k = 0; k < arity(step.op); ++k) lines_[step.arguments[k]].is_cells = true;
  }
}

void Program::link_stores() {
  for (int n = 0; n < std::ssize(lines_); ++n) {
    const std::optional<Access>& store = lines_[n].access;
    if (!store || !store->is_store) continue;
    bool is_loaded = false;
    for (Line& line : lines_) {
      const std::optional<Access>& load = line.access;
      if (!load || load->is_store || load->source != store->source || !load->locator != !store->locator) continue;
      line.is_overwritten = is_loaded = true;
    }
    const int value = formula_.code[n].arguments[0];
    if (!is_loaded && size_of(store->type) == 8 && is_by_point(value)) lines_[value].store = n;
  }
}

void Program::write_chain() {
  std::vector<int> uses(lines_.size());
  for (size_t n = 0; n < lines_.size(); ++n) {
    if (!lines_[n].is_needed || lines_[n].is_cells) continue;
    for (int k = 0; k < arity(formula_.code[n].op); ++k) ++uses[formula_.code[n].arguments[k]];
  }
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
    } else if (!line.is_cells && line.access->is_window()) {
      writer.define(n, line.access->run->step == 4 ? ChainStep::window : ChainStep::window_by_pairs, operand);
    } else {
      const bool is_whole = line.is_cells || size_of(line.access->type) == 4;
      writer.define(n, is_whole ? fetches[spreads_[n]] : ChainWriter::fetch_of(line.access->type), operand);
    }
  }
  steps_ = shortened(writer.steps);
  slots_ = writer.slots;
}

std::optional<std::pair<const Access*, const Access*>> Program::only_copy() const {
  if (operand_lines_.size() != 2) return {};
  const Line &load = lines_[operand_lines_[0]], &store = lines_[operand_lines_[1]];
  if (!load.access || !store.access || load.is_cells || load.is_overwritten || !store.access->is_store) return {};
  if (formula_.code[operand_lines_[1]].arguments[0] != operand_lines_[0] || load.access->type != store.access->type ||
      !is_by_point(operand_lines_[0])) {
    return {};
  }
  return std::pair(&*load.access, &*store.access);
}

void Program::choose_chunks() {
  const auto cells_by = [&](Spread spread) {
    return std::ranges::count(cell_lines_, spread, [&](int n) { return spreads_[n]; });
  };
  const auto is_gathered = [&](int n) {
    const Line& line = lines_[n];
    return line.access && !line.access->is_direct() && (line.is_cells || only_moves_ || !line.access->is_window());
  };
  const auto may_transpose = [&](int n) { return is_gathered(n) && !lines_[n].access->locator->has_point_part(); };
  const auto any = [&](const auto& test) {
    return std::ranges::any_of(cell_lines_, test) || std::ranges::any_of(operand_lines_, test);
  };
  const int64_t point_cells = std::ranges::count_if(cell_lines_, [&](int n) { return is_by_point(n); });
  const bool holds_cells = point_cells > 0;
  const auto choose = [&](int64_t points, int64_t columns, int64_t row_unit) {
    chunk_columns_ = columns;
    chunk_rows_ = round_up(points / std::clamp<int64_t>(columns_, 8, columns), row_unit);
  };
  if (only_moves_ && !holds_cells && any(is_gathered)) {
    manner_ == Manner::streamed ? choose(65536, 4096, 16) : choose(16384, 1024, 16);
  } else if (rows_ >= 16 && any(may_transpose)) {
    // What is not read in place is held for a whole chunk, which should stay in the first cache.
    choose(2048, 128, 16);
  } else if (holds_cells || manner_ == Manner::added || any([&](int n) { return is_gathered(n) && is_by_point(n); })) {
    const int64_t points = point_cells > 4 ? 512 : holds_cells && !steps_.empty() ? 1024 : 2048;
    choose(points, points, columns_ < 256 ? chain_rows : 1);
  } else {
    chunk_rows_ = 256;
    chunk_columns_ = only_moves_ ? columns_ : rows_ == 1 ? 16384 : 2048;
  }
  // Each instruction on cells has a cost for each chunk, which many rows should share.
  if (!holds_cells && cells_by(by_row) + cells_by(by_column) > 16) chunk_rows_ = std::max<int64_t>(chunk_rows_, 128);
}

std::optional<Matrix> Program::in_place(Range rows, Range columns, const Context& context) const {
  const auto copy = only_copy();
  if (!copy || !cell_lines_.empty() || !copy->first->locator == !copy->second->locator) return {};
  const auto [buffer, matrix] = copy->first->locator ? *copy : std::pair(copy->second, copy->first);
  const Strip strip{rows.first, rows.count};
  return matrix->source == 0 ? buffer->in_place({{{&strip, 1}, columns}, rows.count}, {}, context) : std::nullopt;
}

void Program::check_bounds(int number, const Chunk& chunk, Number* out, Context context) const {
  const Instruction& step = formula_.code[number];
  const Spread spread = spreads_[number];
  const int64_t count = chunk.count(spread);
  const Number* positions = chunk.spread_out(chunk.cells[step.arguments[0]], spread, context.scratch);
  const int64_t extent = evaluate(step.index[0], {.symbols = symbols_});
  bool is_used = true;
  if (const Locator& guards = *lines_[number].position; guards.has_guards()) {
    auto* const holds = context.scratch.take<Number>(chunk.count(guards.spread()));
    guards.points(chunk, &holds->integer, context.scratch);
    const Number* const offsets = chunk.spread_out({holds, guards.spread()}, spread, context.scratch);
    for (int64_t i = 0; i < count; ++i) out[i].integer = is_outside(offsets[i].integer) ? 0 : positions[i].integer;
    is_used = std::any_of(offsets, offsets + count, [](Number offset) { return !is_outside(offset.integer); });
    positions = out;
  }
  if (kernels_->cells->bound(positions, step.integer * extent, extent, count, out) && is_used)
    *context.fault = Fault::index_out_of_range;
}

const Number* Program::load_cells(int number, const Chunk& chunk, std::span<const Matrix> matrices,
                                  Context& outer) const {
  const Access& load = *lines_[number].access;
  const int64_t count = chunk.count(load.spread()), size = static_cast<int64_t>(size_of(load.type));
  std::byte* elements = load.block(chunk, matrices, outer);
  // Elements of eight bytes are numbers already.
  if (elements != nullptr && size == 8 && !lines_[number].is_overwritten) return reinterpret_cast<Number*>(elements);
  auto* const out = outer.scratch.take<Number>(count);
  Context context = outer;
  if (elements == nullptr) {
    elements = size == 8 ? reinterpret_cast<std::byte*>(out) : context.scratch.take(count * size);
    const int64_t* const offsets =
        even_offsets(chunk.height(load.spread()), chunk.width(load.spread()) * size, context.scratch);
    load.move(chunk, matrices, {elements, offsets}, *kernels_, context);
    if (size == 8) return out;
  }
  kernels_->cells->widen(load.type, elements, count, out);
  return out;
}

void Program::store_cells(int number, const Chunk& chunk, std::span<const Matrix> matrices, Context context) const {
  const Access& store = *lines_[number].access;
  const int64_t count = chunk.count(by_point), size = static_cast<int64_t>(size_of(store.type));
  const Number* const numbers =
      chunk.spread_out(chunk.cells[formula_.code[number].arguments[0]], by_point, context.scratch);
  auto* elements = reinterpret_cast<std::byte*>(const_cast<Number*>(numbers));
  if (std::byte* const block = store.block(chunk, matrices, context)) {
    if (block != elements) kernels_->cells->narrow(store.type, numbers, count, block);
    return;
  }
  if (size != 8) kernels_->cells->narrow(store.type, numbers, count, elements = context.scratch.take(count * size));
  const int64_t* const offsets = even_offsets(chunk.rows, chunk.columns.count * size, context.scratch);
  store.move(chunk, matrices, {elements, offsets}, *kernels_, context);
}

const Number* Program::compute_cells(int number, const Chunk& chunk, std::span<const Matrix> matrices,
                                     Context& outer) const {
  const Instruction& step = formula_.code[number];
  const Line& line = lines_[number];
  if (step.op == Op::store) return store_cells(number, chunk, matrices, outer), nullptr;
  if (line.access) return load_cells(number, chunk, matrices, outer);
  const int64_t count = chunk.count(spreads_[number]);
  auto* out =
      reinterpret_cast<Number*>(line.store >= 0 ? lines_[line.store].access->block(chunk, matrices, outer) : nullptr);
  if (out == nullptr) out = outer.scratch.take<Number>(count);
  Context context = outer;
  const auto argument = [&](int n) {
    return chunk.spread_out(chunk.cells[step.arguments[n]], spreads_[number], context.scratch);
  };
  if (step.op == Op::constant) {
    *out = number_of(step);
  } else if (step.op == Op::bound) {
    check_bounds(number, chunk, out, context);
  } else if (line.position) {
    line.position->points(chunk, &out->integer, context.scratch);
    for (int64_t i = 0; step.op == Op::inside && i < count; ++i) out[i].integer = is_outside(out[i].integer) ? 0 : 1;
  } else if (const auto table = tables_.find(number); table != tables_.end()) {
    const Number* const bytes = argument(0);
    for (int64_t i = 0; i < count; ++i)
      out[i].integer = read_integer(step.type, table->second.data(), bytes[i].integer & 255);
  } else if (step.op == Op::select) {
    kernels_->cells->select(argument(0), {argument(1), argument(2), count, out});
  } else {
    const Cells last = chunk.cells[step.arguments[arity(step.op) - 1]];
    const bool repeats = arity(step.op) == 1 || last.spread == by_nothing;
    kernels_->cells->compute(step.op, step.type, formula_.code[step.arguments[0]].type,
                             {argument(0), repeats ? last.data : argument(1), count, out, repeats});
  }
  return out;
}

// Working memory for an operand that a chain cannot reach in place, with its elements unless it is a store.
Rows Program::held_rows(int number, const Chunk& chunk, std::span<const Matrix> matrices, Context& context) const {
  const Line& line = lines_[number];
  const Spread spread = spreads_[number];
  const int64_t size = line.is_cells ? 4 : static_cast<int64_t>(size_of(line.access->type));
  const int64_t pitch = (spread & by_row) != 0 ? chunk.width(spread) * size : 0;
  const Rows rows{context.scratch.take(chunk.count(spread) * size), even_offsets(chunk.rows, pitch, context.scratch)};
  if (line.is_cells) {
    kernels_->cells->narrow(formula_.code[number].type == f32 ? f32 : i32, chunk.cells[number].data,
                            chunk.count(spread), rows.base);
  } else if (!line.access->is_store) {
    line.access->move(chunk, matrices, rows, *kernels_, context);
  }
  return rows;
}

// The elements of a copy need no chain.
void Program::move_only(const Chunk& chunk, std::span<const Matrix> matrices, Context context) const {
  const Access &load = *lines_[operand_lines_[0]].access, &store = *lines_[operand_lines_[1]].access;
  if (!store.is_held()) return load.move(chunk, matrices, store.rows(chunk, matrices, context), *kernels_, context);
  const Rows rows =
      load.is_direct() ? load.rows(chunk, matrices, context) : held_rows(operand_lines_[0], chunk, matrices, context);
  store.move(chunk, matrices, rows, *kernels_, context);
}

void Program::run_chunk(Chunk chunk, std::span<const Matrix> matrices, Context context) const {
  if (!cell_lines_.empty()) {
    auto* const cells = context.scratch.take<Cells>(std::ssize(lines_));
    chunk.cells = cells;
    for (const int n : cell_lines_) cells[n] = {compute_cells(n, chunk, matrices, context), spreads_[n]};
  }
  if (steps_.empty()) return;
  if (only_moves_) return move_only(chunk, matrices, context);

  auto* const operands = context.scratch.take<Rows>(std::ssize(operand_lines_));
  auto* const windows = context.scratch.take<Window>(std::ssize(operand_lines_));
  for (size_t k = 0; k < operand_lines_.size(); ++k) {
    const int n = operand_lines_[k];
    const std::optional<Access>& access = lines_[n].access;
    if (lines_[n].is_cells || (access && access->is_held())) {
      operands[k] = held_rows(n, chunk, matrices, context);
    } else if (access) {
      operands[k] = access->rows(chunk, matrices, context);
      if (access->is_window()) windows[k] = access->window_of(chunk.columns);
    } else {
      operands[k] = {reinterpret_cast<std::byte*>(const_cast<uint8_t*>(tables_.at(n).data()))};
    }
  }
  std::byte* const slots = context.scratch.take(slots_ * chain_slot_bytes);
  kernels_->chain({steps_, operands, windows, chunk.rows, chunk.columns.count, slots});
  for (size_t k = 0; k < operand_lines_.size(); ++k) {
    const std::optional<Access>& access = lines_[operand_lines_[k]].access;
    if (access && access->is_store && access->is_held()) access->move(chunk, matrices, operands[k], *kernels_, context);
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
  if (manner_ == Manner::streamed) hwy::FlushStream();
}

}  // namespace marquet::core::cpu
