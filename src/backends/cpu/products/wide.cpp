// Matrix products of doubles, and of integers wider than a byte.

#include <cstring>

#include "backends/cpu/formula/program.hpp"
#include "backends/cpu/products/schedules.hpp"

namespace marquet::core::cpu {
namespace {

// The weights are [groups, depth, columns].
class WideProductJob final : public Job {
 public:
  WideProductJob(const Node& node, const Binding& binding)
      : anchor_(*node.as<Contraction>()),
        kernels_(*binding.machine.kernels.cells),
        input_(anchor_.input.formula, anchor_.input.shape, binding),
        weights_(anchor_.weights.formula, anchor_.weights.shape, binding),
        epilogue_(node.epilogue, node.domain, binding),
        groups_(binding(node.domain[0])),
        rows_(input_.rows() / groups_, divide_up(input_.rows() / groups_, side), cell_block_rows),
        columns_(epilogue_.columns(), divide_up(epilogue_.columns(), side), cell_block_columns) {}

  int64_t tasks() const override { return groups_ * rows_.parts * columns_.parts; }

  void run(int64_t task, Context context) const override {
    const int64_t group = task / columns_.parts / rows_.parts, depth = input_.columns();
    const Range own = rows_[task / columns_.parts % rows_.parts], columns = columns_[task % columns_.parts];
    const Range rows{group * rows_.extent + own.first, own.count};
    const int64_t height = round_up(rows.count, cell_block_rows), width = round_up(columns.count, cell_block_columns);
    const int64_t stretch = std::min(depth, side);
    const Matrix left = zeros(height, stretch, context.scratch), right = zeros(stretch, width, context.scratch);
    const Matrix sums = zeros(height, width, context.scratch);
    for (int64_t first = 0; first < depth; first += stretch) {
      const int64_t count = std::min(stretch, depth - first);
      input_.run(rows, {first, count}, left, context);
      weights_.run({group * depth + first, count}, columns, right, context);
      kernels_.multiply(anchor_.input.type() == f64, left, right, sums, height, count, width);
    }
    epilogue_.run(rows, columns, sums, context);
  }

 private:
  static constexpr int64_t side = 128;

  // Rows are an odd number of cache lines apart, so that they fall in different sets.
  static Matrix zeros(int64_t rows, int64_t columns, Scratch& scratch) {
    const int64_t pitch = round_up(columns * 8, 64) | 64;
    return {static_cast<std::byte*>(std::memset(scratch.take(rows * pitch), 0, rows * pitch)), pitch};
  }

  const Contraction& anchor_;
  const CellKernels& kernels_;
  Program input_, weights_, epilogue_;
  int64_t groups_;
  Cut rows_, columns_;
};

}  // namespace

Step wide_product_step(const Node& original) {
  Node node = widened(original, cell_type);
  Operand& weights = node.as<Contraction>()->weights;
  weights = with_axis_moved(weights, 1, 2);
  return step_of<WideProductJob>("64-bit blocks", node);
}

}  // namespace marquet::core::cpu
