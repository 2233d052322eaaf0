#include "backends/cpu/formula/program.hpp"
#include "backends/cpu/steps/step.hpp"
#include "ir/loops.hpp"
#include "ir/scalar.hpp"

namespace marquet::core::cpu {
namespace {

constexpr int64_t points_held = 4096, longest_unrolled_window = 32;

// Folds dense matrices of f32 or of a 64-bit type.
class Folder {
 public:
  Folder(Op op, Type type, const Kernels& kernels) : op_(op), type_(type), kernels_(&kernels) {}

  int64_t size() const { return type_ == f32 ? 4 : 8; }

  std::byte* start(int64_t count, Scratch& scratch) const {
    const Instruction identity = identity_of(op_, type_);
    std::byte* const totals = scratch.take(count * size());
    if (type_ == f32) {
      std::fill_n(floats(totals), count, static_cast<float>(identity.real));
    } else {
      std::fill_n(numbers(totals), count,
                  type_ == f64 ? Number{.real = identity.real} : Number{.integer = identity.integer});
    }
    return totals;
  }

  void down(Matrix values, int64_t rows, int64_t columns, std::byte* totals) const {
    if (type_ == f32) return kernels_->fold_down(fold(), values, rows, columns, floats(totals));
    for (int64_t row = 0; row < rows; ++row) combine(numbers(totals), values.row<Number>(row), columns);
  }

  // May overwrite the values, unless they are f32.
  void across(Matrix values, int64_t rows, int64_t columns, std::byte* totals) const {
    if (type_ == f32) return kernels_->fold_across(fold(), values, rows, columns, floats(totals));
    for (int64_t row = 0; row < rows; ++row) {
      auto* const line = values.row<Number>(row);
      for (int64_t left = columns; left > 1; left -= left / 2) combine(line, line + left - left / 2, left / 2);
      combine(numbers(totals) + row, line, 1);
    }
  }

 private:
  static float* floats(std::byte* bytes) { return reinterpret_cast<float*>(bytes); }
  static Number* numbers(std::byte* bytes) { return reinterpret_cast<Number*>(bytes); }
  Fold fold() const {
    return op_ == Op::add        ? Fold::add
           : op_ == Op::multiply ? Fold::multiply
           : op_ == Op::minimum  ? Fold::minimum
                                 : Fold::maximum;
  }
  void combine(Number* totals, const Number* more, int64_t count) const {
    kernels_->cells->compute(op_, type_, type_, {totals, more, count, totals});
  }

  Op op_;
  Type type_;
  const Kernels* kernels_;
};

// Folds of floats leave their input as it is, so they can share it.
Formula distinct_results(Formula input) {
  if (input.result().type == f32 && std::ranges::count(input.results, input.results[0]) == std::ssize(input.results))
    input.results.resize(1);
  return input;
}

// With `is_down`, the input's last axis is the domain's, and its folded axes come just before.
template <bool is_down>
class ReduceJob final : public Job {
 public:
  ReduceJob(const Node& node, const Binding& binding)
      : input_(distinct_results(node.as<Reduce>()->input.formula), node.as<Reduce>()->input.shape, binding),
        epilogue_(node.epilogue, node.domain, binding),
        results_(distinct_results(node.as<Reduce>()->input.formula).results.size()),
        wanted_(tasks_for(input_.rows() * input_.columns(), binding)),
        rows_(epilogue_.rows(), wanted_),
        columns_(epilogue_.columns(),
                 divide_up(is_down ? std::min<int64_t>(wanted_, binding.threads) : wanted_, rows_.parts),
                 is_down ? 16 : 1) {
    const Reduce& reduce = *node.as<Reduce>();
    for (int n = 0; n < std::ssize(reduce.folds); ++n) {
      folders_.emplace_back(reduce.folds[n], reduce.input.formula.result(n).type, binding.machine.kernels);
    }
  }

  int64_t tasks() const override { return rows_.parts * columns_.parts; }

  void run(int64_t task, Context outer) const override {
    // What is folded where it lies takes no working memory.
    const int64_t widest = input_.in_place({0, 1}, {0, 1}, outer) ? 1024 : 256;
    const Range rows = rows_[task / columns_.parts], all = columns_[task % columns_.parts];
    for (int64_t row = rows.first; row < rows.end(); ++row) {
      for (int64_t first = all.first; first < all.end(); first += widest) {
        Context context = outer;
        const Range columns{first, std::min(widest, all.end() - first)};
        const std::span totals = start(columns.count, context.scratch);
        is_down ? fold_down(row, columns, totals, context) : fold_across(row, columns, totals, context);
        epilogue_.run({row, 1}, columns, totals, context);
      }
    }
  }

 private:
  std::span<Matrix> start(int64_t count, Scratch& scratch) const {
    const std::span totals(scratch.take<Matrix>(std::ssize(folders_)), folders_.size());
    for (size_t n = 0; n < totals.size(); ++n) totals[n] = {folders_[n].start(count, scratch), 0};
    return totals;
  }

  std::span<Matrix> compute(Range rows, Range columns, Context& context) const {
    const std::span values(context.scratch.take<Matrix>(std::ssize(folders_)), folders_.size());
    const std::optional<Matrix> place = input_.in_place(rows, columns, context);
    for (size_t n = 0; n < results_; ++n) {
      const int64_t pitch = columns.count * folders_[n].size();
      values[n] = place ? *place : Matrix{context.scratch.take(rows.count * pitch), pitch};
    }
    if (!place) input_.run(rows, columns, values, context);
    std::fill(values.begin() + static_cast<ptrdiff_t>(results_), values.end(), values[0]);
    return values;
  }

  void fold_down(int64_t row, Range columns, std::span<Matrix> totals, const Context& outer) const {
    const int64_t window = input_.rows() / epilogue_.rows(),
                  height = round_up(points_held / std::min<int64_t>(epilogue_.columns(), 128), 8);
    for (int64_t first = 0; first < window; first += height) {
      Context context = outer;
      const int64_t count = std::min(height, window - first);
      const std::span values = compute({row * window + first, count}, columns, context);
      for (size_t n = 0; n < totals.size(); ++n) folders_[n].down(values[n], count, columns.count, totals[n].data);
    }
  }

  // Each point of the domain has several rows of the input, which are folded one by one and then together.
  void fold_across(int64_t row, Range columns, std::span<Matrix> totals, Context outer) const {
    const int64_t each = input_.rows() / epilogue_.rows() / epilogue_.columns(), lines = columns.count * each;
    const int64_t first_line = (row * epilogue_.columns() + columns.first) * each;
    const int64_t width = std::min(input_.columns(), points_held), height = points_held / width;
    const std::span partial = each == 1 ? totals : start(lines, outer.scratch);
    for (int64_t line = 0; line < lines; line += height) {
      for (int64_t first = 0; first < input_.columns(); first += width) {
        Context context = outer;
        const int64_t count = std::min(height, lines - line), length = std::min(width, input_.columns() - first);
        const std::span values = compute({first_line + line, count}, {first, length}, context);
        for (size_t n = 0; n < totals.size(); ++n) {
          folders_[n].across(values[n], count, length, partial[n].data + line * folders_[n].size());
        }
      }
    }
    for (size_t n = 0; each > 1 && n < totals.size(); ++n) {
      folders_[n].across({partial[n].data, each * folders_[n].size()}, columns.count, each, totals[n].data);
    }
  }

  Program input_, epilogue_;
  size_t results_;  // Of the input.
  int64_t wanted_;
  Cut rows_, columns_;
  std::vector<Folder> folders_;
};

// A short window, as in pooling, is written out as a map.
Node unrolled(const Node& node, const Shape& window) {
  const Reduce& reduce = *node.as<Reduce>();
  FormulaWriter writer;
  std::vector<Scalar> totals;
  for (int64_t tap = 0; tap < product(window).constant(); ++tap) {
    const Index point = joined(axes_of(node.domain), unflatten(tap, window));
    const std::vector<Scalar> terms = writer.splice(reduce.input.formula, &point);
    for (size_t n = 0; tap > 0 && n < terms.size(); ++n) totals[n] = apply(reduce.folds[n], totals[n], terms[n]);
    if (tap == 0) totals = terms;
  }
  writer.splice(node.epilogue, nullptr, {}, [&](const Instruction& step) {
    return step.op == Op::result ? std::optional(totals[step.source]) : std::nullopt;
  });
  return {Map{}, node.domain, writer.finish()};
}

// Every fold of integers can be done on 64 bits and cut down afterwards. Floats are quicker, where they are exact.
Node with_foldable_types(const Node& node) {
  const bool compares =
      std::ranges::all_of(node.as<Reduce>()->folds, [](Op op) { return op == Op::minimum || op == Op::maximum; });
  return widened(node,
                 [&](Type type) { return type == f32 || (compares && size_of(type) < 4) ? f32 : cell_type(type); });
}

}  // namespace

Step reduce_step(const Node& original, const Loading& loading) {
  const Operand& source = original.as<Reduce>()->input;
  const int kept = static_cast<int>(original.domain.size()), rank = static_cast<int>(source.shape.size());
  const Shape window = part_of(source.shape, kept, rank);
  const int64_t along_kept = load_step(source.formula, kept - 1, loading);
  const int64_t along_window = load_step(source.formula, rank - 1, loading);
  const Integers extents = loading.example(source.shape);
  const bool is_down =
      extents[kept - 1] >= 8 && (extents.back() < 8 || along_kept == 1 || (along_kept == 2 && along_window == 1));

  const Expr taps = product(window);
  if (taps.is_constant() && taps.constant() <= longest_unrolled_window && (is_down || extents.back() < 8) &&
      taps.constant() * std::ssize(source.formula.code) <= 512) {
    return map_step(unrolled(original, window), loading);
  }
  Node node = with_foldable_types(original);
  if (!is_down) return step_of<ReduceJob<false>>("fold along rows", node);
  Operand& input = node.as<Reduce>()->input;
  input = with_axis_moved(input, kept - 1, rank - 1);
  return step_of<ReduceJob<true>>("fold down columns", node);
}

}  // namespace marquet::core::cpu
