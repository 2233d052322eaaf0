#include "backends/gpu/operands.hpp"

#include <bit>
#include <tuple>

#include "backends/gpu/indices.hpp"

namespace marquet::core::gpu {
namespace {

const Instruction* main_load(const KernelSource& source, const Formula& formula) {
  const auto weight = [&](const Instruction& load) {
    const Buffer& buffer = source.buffer(load.source);
    // A gather matters more than the load of its indices.
    return std::tuple(load.index[0].uses_data(), std::popcount(load.index[0].axes()), buffer.role != Buffer::constant,
                      source.sizes().example(buffer.elements) * size_of(buffer.type));
  };
  const Instruction* found = nullptr;
  for (const Instruction& load : formula.code) {
    if (load.op == Op::load && (found == nullptr || weight(load) > weight(*found))) found = &load;
  }
  return found;
}

}  // namespace

Index input_position(const Contraction& anchor, const Index& point) {
  const size_t spatial = anchor.spatial_rank();
  Index position{point[0], point[1]};
  for (size_t axis = 0; axis < spatial; ++axis) {
    position.push_back(point[2 + axis] * anchor.strides[axis] + point[2 + spatial + axis] * anchor.dilations[axis]);
  }
  position.push_back(point.back());
  return position;
}

Operand windows_of(const Node& contraction) {
  const Contraction& anchor = *contraction.as<Contraction>();
  const Shape& weights = anchor.weights.shape;
  const size_t spatial = anchor.spatial_rank();
  const Shape shape = joined(part_of(contraction.domain, 0, 2 + spatial), part_of(weights, 2, weights.size()));
  return {shape, substitute(anchor.input.formula, input_position(anchor, axes_of(shape)))};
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

int element_bytes(const KernelSource& source, const Operand& operand) {
  const Instruction* load = main_load(source, operand.formula);
  return load == nullptr ? 4 : static_cast<int>(size_of(source.buffer(load->source).type));
}

}  // namespace marquet::core::gpu
