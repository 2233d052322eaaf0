// The anchors that work on whole rows: normalisation, running totals and sorting.

#include <cstring>
#include <numeric>

#include "backends/cpu/formula/program.hpp"
#include "backends/cpu/steps/ranking.hpp"
#include "backends/cpu/steps/step.hpp"
#include "ir/loops.hpp"
#include "ir/scalar.hpp"

namespace marquet::core::cpu {
namespace {

// Computes a few rows of the input, changes them, and hands them to the epilogue.
class RowJob : public Job {
 public:
  RowJob(const Node& node, const Binding& binding)
      : input_(node.operands()[0]->formula, node.operands()[0]->shape, binding),
        epilogue_(node.epilogue, node.domain, binding),
        rows_(input_.rows(), tasks_for(input_.rows() * input_.columns() * 2, binding)),
        pitch_(round_up(input_.columns() * static_cast<int64_t>(size_of(node.operands()[0]->type())), 64) | 64) {}

  int64_t tasks() const override { return rows_.parts; }

  void run(int64_t task, Context context) const override {
    const Range all = rows_[task];
    // Whole blocks of rows let a chain or a transpose fill its registers.
    const int64_t height = pitch_ <= 4160 ? round_up(16384 / pitch_, 8) : std::max<int64_t>(1, 65536 / pitch_);
    const std::array<Matrix, 2> matrices{Matrix{context.scratch.take(height * pitch_), pitch_},
                                         Matrix{context.scratch.take(height * length() * 8), length() * 8}};
    for (int64_t first = all.first; first < all.end(); first += height) {
      const Range rows{first, std::min(height, all.end() - first)};
      // An input or an epilogue that only copies is not run.
      const std::optional<Matrix> from = input_.in_place(rows, {0, length()}, context),
                                  to = epilogue_.in_place(rows, {0, kept()}, context);
      if (!from) input_.run(rows, {0, length()}, matrices[0], context);
      change({from.value_or(matrices[0]), to.value_or(matrices[0]), matrices[1]}, rows.count, context.scratch);
      if (!to) epilogue_.run(rows, {0, kept()}, matrices, context);
    }
  }

 protected:
  // The input and the results. The first two may be the same.
  struct Places {
    Matrix from, to, positions;
  };
  virtual void change(const Places& places, int64_t rows, Scratch scratch) const = 0;

  int64_t length() const { return input_.columns(); }
  int64_t kept() const { return epilogue_.columns(); }

 private:
  Program input_, epilogue_;
  Cut rows_;
  int64_t pitch_;  // An odd number of cache lines, so that rows fall in different sets.
};

class NormalizeJob final : public RowJob {
 public:
  NormalizeJob(const Node& node, const Binding& binding)
      : RowJob(node, binding), kernels_(binding.machine.kernels), anchor_(*node.as<Normalize>()) {}

 private:
  void change(const Places& places, int64_t rows, Scratch /*scratch*/) const override {
    constexpr std::array functions{RowFunction::softmax, RowFunction::log_softmax, RowFunction::standardize,
                                   RowFunction::root_mean_square};
    if (anchor_.input.type() == f32) {
      return kernels_.normalize(functions[anchor_.kind], places.from, places.to, rows, length(),
                                static_cast<float>(anchor_.epsilon));
    }
    for (int64_t row = 0; row < rows; ++row) {
      const std::span line(places.to.row<Number>(row), length());
      std::memmove(line.data(), places.from.row<Number>(row), line.size_bytes());
      anchor_.kind == Normalize::softmax ? softmax(line) : normalize_row(anchor_.kind, anchor_.epsilon, line);
    }
  }

  void softmax(std::span<Number> line) const {
    const auto apply = [&](Op op, Number other) {
      kernels_.cells->compute(op, f64, f64, {line.data(), &other, length(), line.data(), true});
    };
    apply(Op::subtract, std::ranges::max(line, {}, &Number::real));
    apply(Op::exp, {});
    Number sum{.real = 0};
    for (const Number weight : line) sum.real += weight.real;
    apply(Op::divide, sum);
  }

  const Kernels& kernels_;
  const Normalize& anchor_;
};

class ScanJob final : public RowJob {
 public:
  ScanJob(const Node& node, const Binding& binding) : RowJob(node, binding), anchor_(*node.as<Scan>()) {}

 private:
  template <class T>
  void scan(const Places& places, int64_t row) const {
    const T* const from = places.from.row<T>(row);
    anchor_.fold == Op::add ? std::partial_sum(from, from + length(), places.to.row<T>(row))
                            : std::partial_sum(from, from + length(), places.to.row<T>(row), std::multiplies());
  }
  void change(const Places& places, int64_t rows, Scratch /*scratch*/) const override {
    for (int64_t row = 0; row < rows; ++row) {
      anchor_.input.type() == f64 ? scan<double>(places, row) : scan<uint64_t>(places, row);
    }
  }

  const Scan& anchor_;
};

// The totals run along the last axis but one.
class ScanDownJob final : public Job {
 public:
  ScanDownJob(const Node& node, const Binding& binding)
      : anchor_(*node.as<Scan>()),
        kernels_(*binding.machine.kernels.cells),
        input_(anchor_.input.formula, node.domain, binding),
        epilogue_(node.epilogue, node.domain, binding),
        length_(binding(node.domain[node.domain.size() - 2])),
        outer_(input_.rows() / length_, tasks_for(input_.rows() * input_.columns(), binding)),
        columns_(input_.columns(), std::max(divide_up(input_.columns(), widest), binding.threads / outer_.parts), 16) {}

  int64_t tasks() const override { return outer_.parts * columns_.parts; }

  void run(int64_t task, Context context) const override {
    const Range outer = outer_[task / columns_.parts], columns = columns_[task % columns_.parts];
    const int64_t width = columns.count, height = divide_up(2048, width);
    const Type type = anchor_.input.type();
    // The row before the first holds the totals so far.
    Number* const totals = context.scratch.take<Number>((height + 1) * width) + width;
    const Matrix matrix{reinterpret_cast<std::byte*>(totals), width * 8};
    for (int64_t first = outer.first * length_, end = outer.end() * length_; first < end; first += height) {
      const Range rows{first, std::min(height, end - first)};
      input_.run(rows, columns, matrix, context);
      for (int64_t row = 0; row < rows.count; ++row) {
        auto* const line = matrix.row<Number>(row);
        if ((first + row) % length_ > 0) kernels_.compute(anchor_.fold, type, type, {line, line - width, width, line});
      }
      std::copy_n(matrix.row<Number>(rows.count - 1), width, totals - width);
      epilogue_.run(rows, columns, matrix, context);
    }
  }

 private:
  static constexpr int64_t widest = 512;

  const Scan& anchor_;
  const CellKernels& kernels_;
  Program input_, epilogue_;
  int64_t length_;
  Cut outer_, columns_;
};

class SortJob final : public RowJob {
 public:
  SortJob(const Node& node, const Binding& binding) : RowJob(node, binding), anchor_(*node.as<Sort>()) {}

 private:
  template <class T>
  void sort(const Places& places, int64_t rows, Scratch scratch) const {
    auto* const chosen = scratch.take<T>(kept());
    for (int64_t row = 0; row < rows; ++row) {
      const std::span<const T> values(places.from.row<T>(row), length());
      auto* const positions = places.positions.row<int64_t>(row);
      rank_first(values, anchor_.descending, std::span(positions, kept()), scratch);
      for (int64_t n = 0; n < kept(); ++n) chosen[n] = values[positions[n]];
      std::copy_n(chosen, kept(), places.to.row<T>(row));
    }
  }

  void change(const Places& places, int64_t rows, Scratch scratch) const override {
    const Type type = anchor_.input.type();
    if (is_float(type)) return type == f32 ? sort<float>(places, rows, scratch) : sort<double>(places, rows, scratch);
    type == i64 ? sort<int64_t>(places, rows, scratch) : sort<uint64_t>(places, rows, scratch);
  }

  const Sort& anchor_;
};

// A softmax over a few classes is written out, so that lanes hold different rows.
Node unrolled_softmax(const Node& node) {
  const Shape outer = part_of(node.domain, 0, node.domain.size() - 1);
  const auto fold = [](Op op, const std::vector<Scalar>& all) {
    return std::accumulate(all.begin() + 1, all.end(), all[0], [&](Scalar x, Scalar y) { return apply(op, x, y); });
  };
  FormulaWriter writer;
  std::vector<Index> points;
  std::vector<Scalar> values;
  for (int64_t n = 0; n < node.domain.back().constant(); ++n) {
    points.push_back(joined(axes_of(outer), {n}));
    values.push_back(writer.splice(node.as<Normalize>()->input.formula, &points.back())[0]);
  }
  const Scalar largest = fold(Op::maximum, values);
  for (Scalar& value : values) value = apply(Op::exp, value - largest);
  const Scalar total = fold(Op::add, values);
  for (size_t n = 0; n < values.size(); ++n) {
    writer.splice(node.epilogue, &points[n], {}, [&](const Instruction& step) {
      return step.op == Op::result ? std::optional(values[n] / total) : std::nullopt;
    });
  }
  return {Map{}, outer, writer.finish()};
}

}  // namespace

Step normalize_step(const Node& original, const Loading& loading) {
  Node node = original;
  Normalize& normalize = *node.as<Normalize>();
  if (normalize.row_axes != 1) {
    node.epilogue = with_last_axes_joined({node.domain, node.epilogue}, normalize.row_axes).formula;
    normalize.input = with_last_axes_joined(normalize.input, normalize.row_axes);
    node.domain = normalize.input.shape;
  }
  if (const Expr length = node.domain.back(); normalize.kind == Normalize::softmax && length.is_constant() &&
                                              length.constant() <= 8 && loading.example(product(node.domain)) >= 256) {
    Node map = unrolled_softmax(node);
    simplify_loops(map, loading.example.symbols);
    return map_step(map, loading);
  }
  return step_of<NormalizeJob>("vector rows", node);
}

Step scan_step(const Node& original, const Loading& loading) {
  Node node = widened(original, cell_type);
  Operand& input = node.as<Scan>()->input;
  const int last = static_cast<int>(node.domain.size()) - 1;
  for (int axis = 0; axis < last; ++axis) {
    if (load_step(input.formula, axis, loading) != 1 || loading.example(node.domain[axis]) < 16) continue;
    node.epilogue = with_axis_moved({node.domain, node.epilogue}, axis, last).formula;
    input = with_axis_moved(input, axis, last);
    node.domain = input.shape;
    return step_of<ScanDownJob>("running totals down columns", node);
  }
  return step_of<ScanJob>("running totals", node);
}

Step sort_step(const Node& node, const Loading& /*loading*/) {
  return step_of<SortJob>("sorted rows", widened(node, [](Type type) { return type == f32 ? f32 : cell_type(type); }));
}

}  // namespace marquet::core::cpu
