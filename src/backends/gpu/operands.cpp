#include "backends/gpu/operands.hpp"

#include <bit>
#include <cstring>

#include "backends/gpu/indices.hpp"
#include "ir/scalar.hpp"

namespace marquet::core::gpu {
namespace {

const Instruction* main_load(const KernelSource& source, const Formula& formula) {
  const auto weight = [&](const Instruction& load) {
    return 2 * std::popcount(load.index[0].axes()) + (source.buffer(load.source).role == Buffer::constant ? 0 : 1);
  };
  const Instruction* found = nullptr;
  for (const Instruction& load : formula.code) {
    if (load.op == Op::load && (found == nullptr || weight(load) > weight(*found))) found = &load;
  }
  return found;
}

Array with_longer_rows(const Array& array, int64_t length) {
  const int64_t old_length = array.shape.back(), rows = array.size() / old_length;
  if (length == old_length) return array;
  const Array longer = Array::allocate(array.type, {rows, length});
  const size_t size = size_of(array.type);
  std::memset(longer.data.get(), 0, longer.bytes());
  for (int64_t row = 0; row < rows; ++row) {
    std::memcpy(longer.data.get() + row * length * size, array.data.get() + row * old_length * size, old_length * size);
  }
  return longer;
}

// Kernels that share weights, like the steps of a recurrent layer, go on sharing them.
int constant_buffer(Plan& plan, const Array& contents) {
  for (int number = 0; number < std::ssize(plan.buffers); ++number) {
    const Array& known = plan.buffers[number].contents;
    if (known.data && known.type == contents.type && known.size() == contents.size() &&
        std::memcmp(known.data.get(), contents.data.get(), known.bytes()) == 0) {
      return number;
    }
  }
  plan.buffers.push_back(
      {.role = Buffer::constant, .type = contents.type, .elements = contents.size(), .contents = contents});
  return static_cast<int>(plan.buffers.size()) - 1;
}

}  // namespace

Operand windows_of(const Node& contraction) {
  const Contraction& anchor = *contraction.as<Contraction>();
  const Shape& weights = anchor.weights.shape;
  const size_t spatial = anchor.spatial_rank();
  const Shape shape = joined(part_of(contraction.domain, 0, 2 + spatial), part_of(weights, 2, weights.size()));
  const Index axes = axes_of(shape);
  Index position{axes[0], axes[1]};
  for (size_t axis = 0; axis < spatial; ++axis) {
    position.push_back(axes[2 + axis] * anchor.strides[axis] + axes[2 + spatial + axis] * anchor.dilations[axis]);
  }
  position.push_back(axes.back());
  return {shape, substitute(anchor.input.formula, position)};
}

int contiguous_axis(const KernelSource& source, const Operand& operand) {
  const Instruction* load = main_load(source, operand.formula);
  return load == nullptr ? -1 : nearest_axis(*load, operand.shape, source.sizes().examples());
}

int operand_lanes(const KernelSource& source, const Operand& operand, int axis, int limit) {
  const Instruction* load = main_load(source, operand.formula);
  if (load == nullptr) return 1;
  const int fitting = 16 / static_cast<int>(size_of(source.buffer(load->source).type));
  return vector_lanes(*load, operand.shape, axis, std::min(limit, fitting));
}

void pack_weights(Plan& plan, Kernel& kernel) {
  Operand& weights = kernel.node.as<Contraction>()->weights;
  if (!plan.is_constant(kernel, weights)) return;
  const auto reordered = [](const Shape& list) { return joined(part_of(list, 2, list.size()), part_of(list, 0, 2)); };
  Shape shape = reordered(weights.shape);
  const Index axes = axes_of(shape);
  const Index position = joined(part_of(axes, axes.size() - 2, axes.size()), part_of(axes, 0, axes.size() - 2));
  const Instruction* load = weights.formula.only_load();
  const Type stored = load != nullptr ? plan.buffer_of(kernel, load->source).type : weights.type();
  const Array packed = plan.constant(kernel, {shape, substitute(weights.formula, position)}, stored);

  // Long rows start on whole vectors.
  if (shape.back().constant() > 16) shape.back() = ceil_div(shape.back(), 4) * 4;
  kernel.arguments.push_back(constant_buffer(plan, with_longer_rows(packed, shape.back().constant())));
  FormulaWriter writer;
  weights.formula = writer.finish(writer.load(static_cast<int>(kernel.arguments.size()) - 1, weights.type(),
                                              {flatten(reordered(axes_of(weights.shape)), shape)}));
}

}  // namespace marquet::core::gpu
