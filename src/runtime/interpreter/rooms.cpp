#include "runtime/interpreter/rooms.hpp"

#include <algorithm>
#include <bit>

namespace marquet::core::interpreter {
namespace {

constexpr int64_t least_room = 256;

// The axis along which a graph's output is its input followed by more, or -1.
int growing_axis(Graph& graph, const std::vector<int>& writers, int input, int output) {
  const Value &before = graph.values[input], &after = graph.values[output];
  if (writers[output] < 0 || before.type != after.type || before.shape.size() != after.shape.size()) return -1;
  // The first run starts from nothing, which leaves no concat behind.
  if (std::ranges::count(before.shape, Expr(0)) == 1) {
    const auto axis = std::ranges::find(before.shape, Expr(0)) - before.shape.begin();
    Shape grown = before.shape;
    grown[axis] = after.shape[axis];
    return graph.sizes.equal(grown, after.shape) ? static_cast<int>(axis) : -1;
  }
  int writer = writers[output];
  while (writer >= 0 && graph.nodes[writer].as<Map>() != nullptr) {
    const std::optional<Operand> operand = as_operand(graph, graph.nodes[writer]);
    const Instruction* load = operand ? operand->formula.only_load() : nullptr;
    if (load == nullptr || *operand != operand_of(graph, load->source)) return -1;
    if (graph.values[load->source].type != after.type) return -1;
    writer = writers[load->source];
  }
  const Concat* concat = writer >= 0 ? graph.nodes[writer].as<Concat>() : nullptr;
  return concat != nullptr && concat->parts.front() == input ? concat->axis : -1;
}

}  // namespace

void plan_rooms(Segment& segment, Graph& graph, const std::vector<Slot>& slots, const Environment& environment) {
  Signature& signature = segment.signature;
  const std::vector<int> writers = graph.writers();
  for (const Signature::Read& read : signature.reads) {
    if (read.kind != Kind::tensor) continue;
    const Held& tensor = std::get<Held>(environment[read.slot]);
    const int kept = slots[read.slot].kept_output;
    if (kept < 0 && tensor.room.axis < 0) continue;
    const int port = static_cast<int>(std::ranges::find(signature.ports, read.first) - signature.ports.begin());
    if (port == std::ssize(signature.ports)) continue;
    const int input = graph.inputs[port];
    const auto output = std::ranges::find(segment.outputs, kept, &Segment::Output::model_output);

    Signature::Roomy roomy{port, tensor.room.axis};
    if (kept >= 0 && output != segment.outputs.end() && !output->has_arrangement &&
        slots[read.slot].arrangement == Arrangement()) {
      const int number = static_cast<int>(output - segment.outputs.begin());
      const int axis = growing_axis(graph, writers, input, graph.outputs[number]);
      if (axis >= 0) roomy = {port, axis, number};
    }
    if (roomy.axis < 0) continue;

    const int longer = roomy.output >= 0 ? graph.outputs[roomy.output] : input;
    Shape room = graph.values[longer].shape;
    roomy.needed = room[roomy.axis];
    roomy.symbol = static_cast<int>(graph.sizes.examples().size());
    room[roomy.axis] = graph.sizes.add_symbol(room_for(roomy, tensor, graph.sizes.examples()));
    graph.values[longer].room = room;
    if (longer != input && !graph.values[input].constant) {
      graph.values[input].room = room;
      graph.values[longer].grows_from = input;
    }
    signature.rooms.push_back(roomy);
  }
}

int64_t room_for(const Signature::Roomy& roomy, const Held& tensor, std::span<const int64_t> symbols) {
  const int64_t needed = evaluate(roomy.needed, {.symbols = symbols});
  if (tensor.room.axis == roomy.axis && tensor.room.extent >= needed) return tensor.room.extent;
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(needed + needed / 4, least_room)));
}

}  // namespace marquet::core::interpreter
