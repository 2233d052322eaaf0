// Maps, and updates, which are maps with an order.

#include "backends/cpu/formula/program.hpp"
#include "backends/cpu/steps/step.hpp"
#include "ir/loops.hpp"

namespace marquet::core::cpu {
namespace {

// What such a map stores would be gone from the caches before it is read.
bool outgrows_caches(const Node& node, const Binding& binding) {
  // A processor may report more, but a core seldom has the use of it.
  constexpr int64_t cached_bytes = 32 << 20;
  const std::vector<int> written = node.writes();
  const auto size = static_cast<int64_t>(written.empty() ? 0 : size_of(binding.types[written[0]]));
  return binding(node.domain.back()) * size >= 64 && binding(product(node.domain)) * size > cached_bytes;
}

class MapJob final : public Job {
 public:
  MapJob(const Node& node, const Binding& binding)
      : program_(node.epilogue, node.domain, binding, {},
                 outgrows_caches(node, binding) ? Manner::streamed : Manner::plain),
        wanted_(
            tasks_for(program_.rows() * program_.columns() * divide_up(std::ssize(node.epilogue.code), 8), binding)),
        rows_(program_.rows(), wanted_, program_.rows() >= 16 * wanted_ ? 8 : 1),
        columns_(program_.columns(), divide_up(wanted_, rows_.parts), 128) {}

  int64_t tasks() const override { return rows_.parts * columns_.parts; }
  void run(int64_t task, Context context) const override {
    program_.run(rows_[task / columns_.parts], columns_[task % columns_.parts], Matrix{}, context);
  }

 private:
  Program program_;
  int64_t wanted_;
  Cut rows_, columns_;
};

int64_t loads_of_base(const Node& update) {
  return std::ranges::count_if(update.epilogue.code, [&](const Instruction& step) {
    return step.op == Op::load && step.source == update.as<Update>()->base;
  });
}

// If an update only adds floats to the elements in their places: the same, but storing those floats.
std::optional<Formula> added_terms(const Node& update, const Binding& binding) {
  Formula formula = update.epilogue;
  Instruction& store = formula.code.back();
  if (loads_of_base(update) != 1 || store.op != Op::store || binding.types[store.source] != f32 ||
      std::ranges::count(formula.code, Op::store, &Instruction::op) != 1) {
    return {};
  }
  const Instruction& sum = formula.code[store.arguments[0]];
  if (sum.op != Op::add) return {};
  const Instruction& old = formula.code[sum.arguments[0]];
  if (old.op != Op::load || old.source != store.source || old.index != store.index || old.guards != store.guards)
    return {};
  store.arguments[0] = sum.arguments[1];
  return formula;
}

// The ordered axis is the last but one. Within a chunk rows are stored in order, but all are loaded first.
class UpdateJob final : public Job {
 public:
  UpdateJob(const Node& node, const Binding& binding) : UpdateJob(node, added_terms(node, binding), binding) {}

  UpdateJob(const Node& node, const std::optional<Formula>& terms, const Binding& binding)
      : program_(terms.value_or(node.epilogue), node.domain, binding, {}, terms ? Manner::added : Manner::plain),
        ordered_(binding(node.domain[node.domain.size() - 2])),
        reads_itself_(!terms && loads_of_base(node) > 0),
        // Rows are often cut, and their pieces should stay long.
        wanted_(std::min<int64_t>(binding.threads, tasks_for(program_.rows() * program_.columns() * 4, binding))),
        outer_(program_.rows() / ordered_, wanted_),
        columns_(program_.columns(), divide_up(wanted_, outer_.parts), 16) {}

  int64_t tasks() const override { return outer_.parts * columns_.parts; }
  void run(int64_t task, Context context) const override {
    const Range outer = outer_[task / columns_.parts], columns = columns_[task % columns_.parts];
    if (!reads_itself_)
      return program_.run({outer.first * ordered_, outer.count * ordered_}, columns, Matrix{}, context);
    const std::span strips(context.scratch.take<Strip>(outer.count), outer.count);
    for (int64_t position = 0; position < ordered_; ++position) {
      for (int64_t n = 0; n < outer.count; ++n) strips[n] = {(outer.first + n) * ordered_ + position, 1};
      program_.run({strips, columns}, {}, context);
    }
  }

 private:
  Program program_;
  int64_t ordered_;
  bool reads_itself_;
  int64_t wanted_;
  Cut outer_, columns_;
};

// The loads and stores that would take an address for each element of each row.
int64_t scattered_accesses(const Operand& map) {
  const int last = static_cast<int>(map.shape.size()) - 1;
  return std::ranges::count_if(map.formula.code, [&](const Instruction& step) {
    return step.accesses_memory() && step.index[0].axes() > uint64_t{1} << last &&
           stride_along(step.index[0], last) != 1;
  });
}

// Several gathers that each fetch whole rows are worth a store that transposes.
Operand along_gathered_rows(const Operand& map, const Loading& loading) {
  const auto gathers_along = [&](int axis) {
    return std::ranges::count_if(map.formula.code, [&](const Instruction& step) {
      return step.op == Op::load && step.index[0].uses_data() && stride_along(step.index[0], axis) == 1;
    });
  };
  const int last = static_cast<int>(map.shape.size()) - 1;
  for (int axis = 0; axis < last; ++axis) {
    if (loading.example(map.shape[axis]) >= 8 && gathers_along(axis) > gathers_along(last) + 1)
      return with_axis_moved(map, axis, last);
  }
  return map;
}

}  // namespace

Step map_step(const Node& node, const Loading& loading) {
  Operand map = along_gathered_rows({node.domain.empty() ? Shape{1} : node.domain, node.epilogue}, loading);
  // Very short rows would leave most lanes empty, which is worse than gathering.
  while (map.shape.size() > 1 && loading.example(map.shape.back()) < 8) {
    const int outer = static_cast<int>(map.shape.size()) - 2;
    const int64_t extent = loading.example(map.shape[outer]);
    const Operand swapped = with_axis_moved(map, outer, outer + 1), merged = with_last_axes_joined(map, 2);
    map =
        extent > 1024 || (extent >= 64 && scattered_accesses(swapped) < scattered_accesses(merged)) ? swapped : merged;
  }
  const int last = static_cast<int>(map.shape.size()) - 1;
  // A transpose needs neighbouring rows to be neighbours where they are loaded.
  for (int axis = 0; axis + 1 < last; ++axis) {
    if (load_step(map.formula, axis, loading) != 1 || load_step(map.formula, last, loading) <= 1) continue;
    map = with_axis_moved(map, axis, last - 1);
    break;
  }
  return step_of<MapJob>("vector map", {Map{}, map.shape, map.formula});
}

Step update_step(const Node& node, const Loading& loading) {
  Operand map{node.domain.empty() ? Shape{1} : node.domain, node.epilogue};
  if (map.shape.size() == 1)
    return step_of<UpdateJob>("ordered map", {node.anchor, joined(map.shape, {1}), map.formula});
  // The columns run along the axis whose stores lie closest together, unless it is very short.
  const auto store = std::ranges::find(map.formula.code, Op::store, &Instruction::op);
  const auto cost = [&](int axis) {
    const int64_t extent = loading.example(map.shape[axis]),
                  step = step_along(store->index[0], axis, loading.example.symbols);
    return std::pair(-std::min<int64_t>(extent, 8), step > 0 ? step : INT64_MAX);
  };
  const int last = static_cast<int>(map.shape.size()) - 1;
  int best = last - 1;
  for (int axis = 0; store != map.formula.code.end() && axis < last; ++axis)
    best = cost(axis) < cost(best) ? axis : best;
  map = with_axis_moved(map, best, last);
  return step_of<UpdateJob>("ordered map", {node.anchor, map.shape, map.formula});
}

}  // namespace marquet::core::cpu
