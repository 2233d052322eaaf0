// Anchors that fold over a window or work along a row.
#include <algorithm>

#include "backends/gpu/normalization.hpp"
#include "backends/gpu/operands.hpp"
#include "backends/gpu/schedules.hpp"

namespace marquet::core::gpu {
namespace {

// Reads vectors along the operand's contiguous axis, whether that is in the domain or in the window.
Spread spread_for(const KernelSource& source, const Machine& machine, const Operand& input, size_t domain_rank,
                  Work work) {
  Spread spread{.lanes = std::vector(input.shape.size(), 1)};
  work.element_bytes = element_bytes(source, input);
  if (const int axis = contiguous_axis(source, input); axis >= 0) {
    const bool in_domain = axis < static_cast<int>(domain_rank);
    (in_domain ? spread.fast : spread.fast_in_window) = axis;
    // Each lane along the domain has a fold of its own, so there are few of them until the machine is full.
    int limit = 8;
    while (in_domain && limit > 2 && source.estimate(product(input.shape)) / (limit * 4) < busy_threads(machine)) {
      limit /= 2;
    }
    spread.lanes[axis] = operand_lanes(source, input, axis, limit);
  }
  // Long formulas are slow to compile, and hide latency by themselves.
  work.most_points = std::min(work.most_points, 1024 / static_cast<int>(input.formula.code.size()));
  return fill_machine(spread, source, machine, input.shape, domain_rank, work);
}

int64_t result_bytes(const Formula& formula) {
  size_t bytes = 0;
  for (const int result : formula.results) bytes += std::max<size_t>(4, size_of(formula.code[result].type));
  return static_cast<int64_t>(bytes);
}

Machine without_clusters(Machine machine) {
  machine.cluster = 1;
  return machine;
}

Spread normalization_spread(const KernelSource& source, const Machine& machine, size_t rank) {
  const Node& node = source.kernel().node;
  const Operand& input = node.as<Normalize>()->input;
  const Work work{.most_points = 32, .fold_bytes = 6 * result_bytes(input.formula), .holds_window = true};
  Spread spread = spread_for(source, machine, input, rank, work);
  // Gains and biases are more to load than a row is, so once the machine is full, two rows share them.
  const bool has_gains = std::ranges::any_of(node.epilogue.code, [&](const Instruction& step) {
    return step.op == Op::load && source.buffer(step.source).role == Buffer::constant;
  });
  const bool is_full =
      source.estimate(product(part_of(input.shape, 0, rank))) * spread.width > 2 * busy_threads(machine);
  if (has_gains && is_full && rank > 0 && spread.fast_in_window >= 0 && spread.width <= 32 &&
      input.formula.only_load() && source.estimate(input.shape[rank - 1]) >= 8) {
    spread.lanes[rank - 1] = 2;
    spread.threads = std::min(spread.threads, 128);
  }
  return spread;
}

}  // namespace

Launch schedule_reduce(KernelSource& source, const Machine& machine) {
  const Node& node = source.kernel().node;
  const auto& [input, folds] = *node.as<Reduce>();
  const size_t rank = node.domain.size();
  Nest nest(source, input.shape, rank,
            spread_for(source, machine, input, rank, {.most_points = 72, .fold_bytes = result_bytes(input.formula)}));

  const auto array = [](std::string_view stem) -> Registers {
    return [stem](int point, int result) { return fmt::format("{}{}[{}]", stem, result, point); };
  };
  const auto each_fold = [&](const std::function<void(int, Type, const std::string&)>& body) {
    for (int fold = 0; fold < std::ssize(folds); ++fold) {
      body(fold, input.formula.result(fold).type, fmt::format("total{}", fold));
    }
  };
  std::vector<std::string> identities;
  each_fold([&](int fold, Type type, const std::string& total) {
    identities.push_back(literal(identity_of(folds[fold], type)));
    nest.declare(type, total, nest.points().size(), identities.back());
    nest.declare(type, fmt::format("x{}", fold), nest.points().size() * nest.step_points(), "");
  });
  const auto finish_write = nest.fold_steps(array("total"), [&](const Points& points, const Nest::Load& load) {
    FormulaText terms(source, input.formula, input.shape, points);
    load({&terms});
    terms.finish_read(array("x"), {.outside = identities, .first_bounded_axis = rank});
    each_fold([&](int fold, Type type, const std::string&) {
      for (int point = 0; point < std::ssize(points); ++point) {
        write_fold(source, folds[fold], type, array("total")(point / nest.step_points(), fold),
                   array("x")(point, fold));
      }
    });
  });
  each_fold([&](int fold, Type type, const std::string& total) {
    nest.combine(type, total, nest.points().size(), folds[fold]);
  });
  nest.open_owners(true);
  finish_write();
  source.close();
  return nest.finish("reduction");
}

// Keeps the row in registers if one step covers it, and otherwise reads it again for each pass.
Launch schedule_normalize(KernelSource& source, const Machine& machine) {
  const Node& node = source.kernel().node;
  const Normalize& anchor = *node.as<Normalize>();
  const Operand& input = anchor.input;
  const size_t rank = input.shape.size() - anchor.row_axes;
  const Spread spread = normalization_spread(source, machine, rank);
  Nest nest(source, input.shape, rank, spread);
  nest.declare(input.type(), "row", nest.points().size() * nest.step_points(), "");

  Registers normalized;
  const Registers result = [&](int point, int) { return normalized(point, 0); };
  std::optional<FormulaText> epilogue;
  if (nest.is_single_step()) {
    nest.each_step([&](const Points& points) {
      FormulaText row(source, input.formula, input.shape, points);
      std::vector<FormulaText*> formulas{&row};
      // Across rows, the epilogue's loads would take more registers than their early start is worth.
      if (points.size() <= 16 || spread.fast_in_window >= 0)
        formulas.push_back(&epilogue.emplace(source, node.epilogue, input.shape, points, result));
      start_formulas(source, formulas, true);
      row.finish_read(in_array("row"), row_reading(anchor));
    });
  } else {
    source.line("AWAIT_INPUTS();");
  }
  const RowPass pass = [&](const std::function<void(const Points&)>& body) {
    nest.each_step([&](const Points& points) {
      if (!nest.is_single_step()) source.read(input, points, in_array("row"), row_reading(anchor));
      body(points);
    });
  };
  normalized = normalize_rows(source, nest, anchor, static_cast<int>(nest.points().size()), pass);
  nest.open_owners(false);
  pass([&](const Points& points) { epilogue ? epilogue->write_rest() : source.write(points, result); });
  source.close();
  return nest.finish(nest.is_single_step() ? "rows in registers" : "rows in passes");
}

// In each step, a thread scans its own run, and the threads of a row then scan their totals by doubling.
Launch schedule_scan(KernelSource& source, const Machine& machine) {
  const auto& [input, fold] = *source.kernel().node.as<Scan>();
  const Type type = input.type();
  const int last = static_cast<int>(input.shape.size()) - 1, run = 4;
  Spread spread{.lanes = std::vector(input.shape.size(), 1), .fast_in_window = last};
  spread.lanes[last] = run;
  if (const int axis = contiguous_axis(source, input); axis >= 0 && axis < last)
    spread.fast = axis, spread.fast_in_window = -1;
  spread =
      fill_machine(spread, source, without_clusters(machine), input.shape, last, {run, result_bytes(input.formula)});
  Nest nest(source, input.shape, last, spread);
  const std::string identity = literal(identity_of(fold, type)), member = source.text(nest.member());
  const std::string totals = source.shared_array(type, spread.threads);

  nest.declare(type, "x", run, "");
  source.line("{} carry = {};", type_name(type), identity);
  source.line("AWAIT_INPUTS();");
  nest.each_step([&](const Points& points) {
    const auto x = [](int lane) { return fmt::format("x[{}]", lane); };
    source.read(input, points, in_array("x"), {.outside = {identity}});
    for (int lane = 1; lane < run; ++lane) write_fold(source, fold, type, x(lane), x(lane - 1));
    source.line("{} before = carry, total = {}, other;", type_name(type), x(run - 1));
    for (int distance = 1; distance < 2 * spread.width && spread.width > 1; distance *= 2) {
      const bool is_done = distance == spread.width;
      source.line("{}[thread] = total;", totals);
      source.line("BARRIER();");
      source.line("other = {0} >= {1} ? {2}[thread - {1} * {4}] : {3};", member, is_done ? 1 : distance, totals,
                  identity, spread.inner);
      write_fold(source, fold, type, is_done ? "before" : "total", "other");
      if (is_done) source.line("total = {}[thread | {}];", totals, (spread.width - 1) * spread.inner);
      source.line("BARRIER();");
    }
    write_fold(source, fold, type, "carry", "total");
    for (int lane = 0; lane < run; ++lane) write_fold(source, fold, type, x(lane), "before");
    nest.open_owners(false);
    source.write(points, in_array("x"));
    source.close();
  });
  return nest.finish("scan");
}

}  // namespace marquet::core::gpu
