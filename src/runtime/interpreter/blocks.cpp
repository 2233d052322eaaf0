#include "runtime/interpreter/blocks.hpp"

#include <algorithm>
#include <bit>

#include "onnx/order.hpp"
#include "onnx/timeline.hpp"
#include "runtime/interpreter/execution.hpp"

namespace marquet::core::interpreter {
namespace {

using onnx::Timeline;

// What is left at the end takes blocks of smaller powers of two.
constexpr int64_t longest_block = 32, longest_unrolled = 64;

// The node's inputs that change from block to block, in the order in which the graph takes them.
std::vector<size_t> changing_inputs(const Timeline& timeline) {
  std::vector<size_t> numbers = timeline.inputs;
  for (const Timeline::State state : timeline.states) numbers.push_back(state.input);
  if (timeline.lengths) numbers.push_back(*timeline.lengths);
  return numbers;
}

// An array seen as [outer, time, lanes, bytes].
struct Timed {
  Timed(const Array& array, int axis, int64_t lanes)
      : data(array.data.get()),
        outer(element_count(std::span(array.shape).first(axis))),
        time(array.shape[axis]),
        lanes(lanes),
        bytes(element_count(std::span(array.shape).subspan(axis + 1)) / lanes * size_of(array.type)) {}

  std::byte* at(int64_t row, int64_t step, int64_t lane) const {
    return data + ((row * time + step) * lanes + lane) * bytes;
  }

  std::byte* data;
  int64_t outer, time, lanes, bytes;
};

template <class List, class Entry>
List with_entry(List list, int axis, Entry entry) {
  list[axis] = entry;
  return list;
}

Held with_pattern(Array array, const Held& like, int axis, Expr extent) {
  return {DeviceArray::of(std::move(array)),
          like.pattern ? std::make_shared<Shape>(with_entry(*like.pattern, axis, extent)) : nullptr};
}

class Sequencer {
 public:
  Sequencer(const Step& step, Execution& execution)
      : step_(step), timeline_(onnx::timeline_of(*step.node).value()), execution_(execution) {
    for (const int slot : step.inputs) inputs_.push_back(execution.environment[slot]);
    inputs_.resize(std::max(inputs_.size(), std::ranges::max(changing_inputs(timeline_)) + 1));
    require(kind_of(inputs_[0]) == Kind::tensor, "input 0 must be a tensor");
    for (const size_t number : timeline_.inputs) {
      const Held* const tensor = fetch(number);
      if (tensor == nullptr) continue;
      require(std::ssize(tensor->shape) > timeline_.axis && tensor->shape[timeline_.axis] == length(),
              "input {} has shape {}, but needs the whole sequence along axis {}", number, tensor->shape,
              timeline_.axis);
    }
    if (timeline_.lengths) fetch(*timeline_.lengths);
  }

  std::vector<Content> run() {
    std::vector<Content> outputs(step_.bodies[0].outputs.size());
    int64_t done = 0;
    do {
      count_ = std::min(static_cast<int64_t>(std::bit_floor<uint64_t>(length() - done)), longest_block);
      starts_.clear();
      for (const bool backwards : timeline_.backwards) starts_.push_back(backwards ? length() - done - count_ : done);
      std::vector<Content> results = execution_.call(step_.bodies[0], arguments());
      for (const auto [input, output] : timeline_.states) inputs_[input] = outputs[output] = results[output];
      for (const size_t number : timeline_.outputs) {
        if (number < outputs.size()) collect(std::get<Held>(results[number]), outputs[number]);
      }
      done += count_;
    } while (done < length());
    return outputs;
  }

 private:
  const Held& sequence() const { return std::get<Held>(inputs_[0]); }
  int64_t length() const { return sequence().shape[timeline_.axis]; }
  int64_t directions() const { return std::ssize(timeline_.backwards); }

  // Brings an input to the host once, if it is a tensor.
  const Held* fetch(size_t number) {
    auto* const tensor = std::get_if<Held>(&inputs_[number]);
    if (tensor != nullptr) *tensor = {DeviceArray::of(tensor->to_host()), tensor->pattern};
    return tensor;
  }

  std::vector<Content> arguments() const {
    std::vector<Content> all;
    for (const size_t number : changing_inputs(timeline_)) {
      Content& argument = all.emplace_back(inputs_[number]);
      if (kind_of(argument) != Kind::tensor) continue;
      if (number == timeline_.lengths) argument = lengths_from_starts(std::get<Held>(argument));
      if (std::ranges::count(timeline_.inputs, number) > 0) argument = blocks_of(std::get<Held>(argument));
    }
    return all;
  }

  Held blocks_of(const Held& whole) const {
    const int64_t extent = count_ * directions();
    const Array blocks = Array::allocate(whole.type, with_entry(whole.shape, timeline_.axis, extent));
    const Timed from(whole.to_host(), timeline_.axis, 1), to(blocks, timeline_.axis, 1);
    for (int64_t row = 0; row < from.outer; ++row) {
      for (int64_t lane = 0; lane < directions(); ++lane) {
        std::copy_n(from.at(row, starts_[lane], 0), count_ * from.bytes, to.at(row, lane * count_, 0));
      }
    }
    return with_pattern(blocks, whole, timeline_.axis, extent);
  }

  Held lengths_from_starts(const Held& lengths) const {
    require(is_integer(lengths.type) && lengths.shape.size() == 1,
            "the sequence lengths must be a vector of integers, but are {} {}", lengths.type, lengths.shape);
    Integers rows;
    for (const int64_t start : starts_) {
      for (const int64_t end : lengths.to_host().integers()) {
        require(end >= 0 && end <= length(), "a sequence length of {} is out of range: there are {} steps", end,
                length());
        rows.push_back(std::clamp<int64_t>(end - start, 0, count_));
      }
    }
    return {DeviceArray::of(Array::of_integers(i64, {directions(), lengths.shape[0]}, rows)),
            lengths.pattern ? std::make_shared<Shape>(joined({directions()}, *lengths.pattern)) : nullptr};
  }

  void collect(const Held& block, Content& whole) const {
    const int axis = timeline_.axis;
    if (kind_of(whole) == Kind::nothing) {
      const Expr extent = sequence().pattern ? (*sequence().pattern)[axis] : Expr::symbol(0);
      whole = with_pattern(Array::allocate(block.type, with_entry(block.shape, axis, length())), block, axis, extent);
    }
    const Array part = block.to_host();
    const Timed from(part, axis, directions()), to(std::get<Held>(whole).to_host(), axis, directions());
    for (int64_t row = 0; row < from.outer; ++row) {
      for (int64_t step = 0; step < count_; ++step) {
        for (int64_t lane = 0; lane < directions(); ++lane) {
          std::copy_n(from.at(row, step, lane), from.bytes, to.at(row, starts_[lane] + step, lane));
        }
      }
    }
  }

  const Step& step_;
  Timeline timeline_;
  Execution& execution_;
  std::vector<Content> inputs_;
  // Of the current block: its length, and where it starts for each direction.
  int64_t count_ = 0;
  Integers starts_;
};

}  // namespace

std::shared_ptr<const onnx::Graph> block_graph(const onnx::Node& node) {
  const std::optional<Timeline> timeline = onnx::timeline_of(node);
  if (!timeline || node.attributes.contains(onnx::block_attribute)) return nullptr;
  const auto graph = std::make_shared<onnx::Graph>();
  onnx::Node& block = graph->nodes.emplace_back(node);
  block.attributes[onnx::block_attribute] = int64_t{1};
  // Its own names are longer than any that it reads from outside.
  const std::string stem = fmt::format("block of {}", node.inputs);
  for (const size_t number : changing_inputs(*timeline)) {
    block.inputs.resize(std::max(block.inputs.size(), number + 1));
    graph->inputs.push_back({block.inputs[number] = fmt::format("{} input {}", stem, number)});
  }
  block.outputs.resize(std::max(block.outputs.size(), timeline->states.back().output + 1));
  for (size_t number = 0; number < block.outputs.size(); ++number) {
    graph->outputs.push_back({block.outputs[number] = fmt::format("{} output {}", stem, number)});
  }
  if (block.name.empty()) block.name = onnx::display_name(node);
  return graph;
}

bool needs_blocks(const onnx::Call& call) {
  const Tensor x = call.input(0);
  const int axis = onnx::timeline_of(call.node).value().axis;
  if (x.rank() <= axis) return false;
  // A single step, as in streaming, stays with its neighbours.
  return x.sizes().example(x.extent(axis)) > (x.extent(axis).is_constant() ? longest_unrolled : 1);
}

std::vector<Content> run_in_blocks(const Step& step, Execution& execution) { return Sequencer(step, execution).run(); }

}  // namespace marquet::core::interpreter
