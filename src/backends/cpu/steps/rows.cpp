// The anchors that work on whole rows: normalisation, running totals and sorting.

#include <cmath>
#include <numeric>

#include "backends/cpu/formula/cells.hpp"
#include "backends/cpu/formula/program.hpp"
#include "backends/cpu/steps/step.hpp"
#include "ir/loops.hpp"
#include "ir/scalar.hpp"

namespace marquet::core::cpu {
namespace {

// Computes a few rows of the input, changes them in place, and hands them to the epilogue.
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
      input_.run(rows, {0, length()}, matrices[0], context);
      change(matrices, rows.count, context.scratch);
      epilogue_.run(rows, {0, epilogue_.columns()}, matrices, context);
    }
  }

 protected:
  // The second matrix is for an anchor's second result.
  virtual void change(std::span<const Matrix> matrices, int64_t rows, Scratch scratch) const = 0;

  int64_t length() const { return input_.columns(); }
  int64_t kept() const { return epilogue_.columns(); }
  template <class T>
  std::span<T> row_of(Matrix matrix, int64_t row) const {
    return {reinterpret_cast<T*>(matrix.data + row * matrix.pitch), static_cast<size_t>(length())};
  }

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
  void change(std::span<const Matrix> matrices, int64_t rows, Scratch /*scratch*/) const override {
    constexpr std::array functions{RowFunction::softmax, RowFunction::log_softmax, RowFunction::standardize,
                                   RowFunction::root_mean_square};
    if (anchor_.input.type() == f32) {
      return kernels_.normalize(functions[anchor_.kind], row_of<float>(matrices[0], 0).data(), rows, length(),
                                matrices[0].pitch / 4, static_cast<float>(anchor_.epsilon));
    }
    for (int64_t row = 0; row < rows; ++row)
      normalize_row(anchor_.kind, anchor_.epsilon, row_of<Number>(matrices[0], row));
  }

  const Kernels& kernels_;
  const Normalize& anchor_;
};

class ScanJob final : public RowJob {
 public:
  ScanJob(const Node& node, const Binding& binding) : RowJob(node, binding), anchor_(*node.as<Scan>()) {}

 private:
  template <class T>
  void scan(std::span<T> row) const {
    anchor_.fold == Op::add ? std::partial_sum(row.begin(), row.end(), row.begin())
                            : std::partial_sum(row.begin(), row.end(), row.begin(), std::multiplies());
  }
  void change(std::span<const Matrix> matrices, int64_t rows, Scratch /*scratch*/) const override {
    for (int64_t row = 0; row < rows; ++row) {
      anchor_.input.type() == f64 ? scan(row_of<double>(matrices[0], row)) : scan(row_of<uint64_t>(matrices[0], row));
    }
  }

  const Scan& anchor_;
};

class SortJob final : public RowJob {
 public:
  SortJob(const Node& node, const Binding& binding) : RowJob(node, binding), anchor_(*node.as<Sort>()) {}

 private:
  // An unsigned number that sorts as the value does.
  static uint64_t rank_of(Number value, Type type) {
    constexpr uint64_t top = uint64_t{1} << 63;
    if (type != f64) return value.integer ^ (type == i64 ? top : 0);
    const auto bits = std::bit_cast<uint64_t>(value.real + 0.0);
    return std::isnan(value.real) ? UINT64_MAX : bits ^ (-(bits >> 63) | top);
  }

  void change(std::span<const Matrix> matrices, int64_t rows, Scratch scratch) const override {
    const Type type = anchor_.input.type();
    using Entry = std::pair<uint64_t, int64_t>;
    auto* const entries = scratch.take<Entry>(length());
    auto* const chosen = scratch.take<Number>(kept());
    for (int64_t row = 0; row < rows; ++row) {
      const std::span values = row_of<Number>(matrices[0], row);
      // Whenever the candidates are thinned out, the worst of the rest sets a bar that most later values fail.
      const int64_t room = std::max<int64_t>(2 * kept(), 256);
      const uint64_t flip = anchor_.descending ? UINT64_MAX : 0;
      uint64_t bar = UINT64_MAX;
      int64_t count = 0;
      for (int64_t n = 0; n < std::ssize(values); ++n) {
        const uint64_t rank = rank_of(values[n], type) ^ flip;
        if (rank > bar) continue;
        entries[count++] = {rank, n};
        if (count < room) continue;
        std::nth_element(entries, entries + kept() - 1, entries + count);
        bar = entries[(count = kept()) - 1].first;
      }
      std::nth_element(entries, entries + kept(), entries + count);
      std::sort(entries, entries + kept());
      for (int64_t n = 0; n < kept(); ++n) {
        row_of<int64_t>(matrices[1], row)[n] = entries[n].second;
        chosen[n] = values[entries[n].second];
      }
      std::copy_n(chosen, kept(), values.begin());
    }
  }

  const Sort& anchor_;
};

// The same node, with its anchor working on 64-bit values.
Node widened(Node node) {
  Formula& input = node.operands()[0]->formula;
  const Type type = input.result().type, wide = is_float(type) ? f64 : type == u64 ? u64 : i64;
  FormulaWriter writer;
  input = writer.finish(cast(writer.splice(input, nullptr)[0], wide));
  node.epilogue = rewritten(node.epilogue, [&](FormulaWriter& into, const Instruction& step) -> std::optional<Scalar> {
    if (step.op != Op::result || step.source != 0) return {};
    return cast(into.result(0, wide), type);
  });
  return node;
}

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

Step scan_step(const Node& node, const Loading& /*loading*/) {
  return step_of<ScanJob>("running totals", widened(node));
}
Step sort_step(const Node& node, const Loading& /*loading*/) { return step_of<SortJob>("sorted rows", widened(node)); }

}  // namespace marquet::core::cpu
