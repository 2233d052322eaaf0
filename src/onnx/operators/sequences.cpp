// Sequences and optionals exist only while a model is lowered, so these operators move names rather than elements.
#include "onnx/operators/operators.hpp"

namespace marquet::core::onnx {
namespace {

using Sequence = std::vector<Tensor>;

// A position in input 0, counted from the end if negative. With `spare`, the one after the last is allowed too.
int64_t position_in(const Call& call, size_t input, int64_t spare) {
  const auto length = std::ssize(call.sequence(0));
  const int64_t position = call.has_input(input) ? integer_in(call, input) : length - 1 + spare;
  require(position >= -length && position < length + spare, "position {} is outside a sequence of {} tensors", position,
          length);
  return position < 0 ? position + length : position;
}

void split_to_sequence(Call& call) {
  const Tensor x = call.input(0);
  const int axis = resolve_axis(call.integer("axis", 0), x.rank());
  if (call.has_input(1) && call.input(1).rank() > 0) return call.give(split(x, axis, sizes_in(call, 1)));
  const Expr each = call.has_input(1) ? size_in(call, 1) : 1;
  require(x.sizes().less(0, each), "the length of the parts must be positive, but is {}", each);
  const int64_t count = x.sizes().fix(ceil_div(x.extent(axis), each));
  require(count <= 1 << 20, "a sequence can have {} tensors, but this would have {}", 1 << 20, count);
  Shape extents(count, each);
  if (count > 0) extents.back() = x.extent(axis) - each * (count - 1);
  Sequence parts = split(x, axis, extents);
  if (!call.has_input(1) && call.integer("keepdims", 1) == 0) {
    for (Tensor& part : parts) part = squeeze(part, {axis});
  }
  call.give(parts);
}

void pass_on(Call& call) { call.give(call.inputs.empty() ? Item() : call.inputs[0]); }

}  // namespace

void add_sequence_operators(OperatorTable& table) {
  add(table, "Identity", pass_on);
  add(table, "Optional", pass_on);
  add(table, "OptionalGetElement", [](Call& call) {
    require(call.has_input(0), "the optional is empty");
    pass_on(call);
  });
  add(table, "OptionalHasElement",
      [](Call& call) { return filled(call.builder, boolean, {}, call.has_input(0) ? 1 : 0); });
  add(table, "SequenceEmpty", [](Call& call) { call.give(Sequence()); });
  add(table, "SequenceConstruct", [](Call& call) { call.give(call.all_inputs()); });
  add(table, "SequenceLength",
      [](Call& call) { return filled(call.builder, i64, {}, static_cast<double>(call.sequence(0).size())); });
  add(table, "SequenceAt", [](Call& call) { return call.sequence(0)[position_in(call, 1, 0)]; });
  add(table, "SequenceInsert", [](Call& call) {
    Sequence sequence = call.sequence(0);
    sequence.insert(sequence.begin() + position_in(call, 2, 1), call.input(1));
    call.give(sequence);
  });
  add(table, "SequenceErase", [](Call& call) {
    Sequence sequence = call.sequence(0);
    sequence.erase(sequence.begin() + position_in(call, 1, 0));
    call.give(sequence);
  });
  add(table, "SplitToSequence", split_to_sequence);
  add(table, "ConcatFromSequence", [](Call& call) {
    return (call.integer("new_axis", 0) != 0 ? stack : concat)(call.sequence(0), call.integer("axis"));
  });
}

}  // namespace marquet::core::onnx
