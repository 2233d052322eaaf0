#include "runtime/interpreter/lowering.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/context.hpp"
#include "onnx/limits.hpp"
#include "onnx/order.hpp"
#include "runtime/interpreter/blocks.hpp"
#include "runtime/interpreter/placement.hpp"
#include "runtime/interpreter/rooms.hpp"

namespace marquet::core::interpreter {
namespace {

using onnx::Item;

std::span<const Tensor> tensors_of(const Item& item) {
  if (const auto* tensor = std::get_if<Tensor>(&item)) return {tensor, 1};
  if (const auto* sequence = std::get_if<std::vector<Tensor>>(&item)) return *sequence;
  return {};
}

std::string nodes_that_index(const Graph& graph) {
  constexpr size_t most = 8;
  std::set<int> origins;
  for (const Node& node : graph.nodes) {
    for (const Formula* formula : node.formulas()) {
      if (std::ranges::count(formula->code, Op::bound, &Instruction::op) > 0)
        origins.insert(node.origins.begin(), node.origins.end());
    }
  }
  std::string names;
  size_t count = 0;
  for (const int origin : origins) {
    if (++count > most) return fmt::format("node {} or one of {} more", names, origins.size() - most);
    names += fmt::format("{}\"{}\"", names.empty() ? "" : " or ", graph.origins[origin]);
  }
  return "node " + names;
}

class Lowering {
 public:
  Lowering(const std::vector<Slot>& slots, const Environment& environment, const InterpreterOptions& options,
           const Signature* earlier)
      : slots_(slots), environment_(environment), options_(options), earlier_(earlier) {
    segment_->device = options.devices.front();
  }

  // Returns false if the step cannot join the segment. It may have left traces, so the lowering is then of no use.
  bool add(const Step& step) {
    const size_t first_node = builder_.graph().nodes.size();
    try {
      lower(step);
    } catch (const NotKnownYet&) {
      return false;
    }
    const auto choice = with_context([&] { return describe(*step.node); },
                                     [&] { return choose_device(builder_, first_node, options_.devices); });
    if (!choice) return true;
    if (has_work_) return choice->device == segment_->device;
    has_work_ = true;
    segment_->device = choice->device;
    segment_->report.reason = choice->reason;
    return true;
  }

  bool takes_outside_sequence(const Step& step) const {
    return step.op != nullptr && std::ranges::any_of(step.inputs, [&](int slot) {
             return !made_.contains(slot) && kind_of(environment_[slot]) == Kind::sequence;
           });
  }

  Lowered finish(std::span<const Step> steps) {
    for (const Step& step : steps) {
      for (const int slot : step.dying) {
        if (made_.erase(slot) == 0) segment_->dying.push_back(slot);
      }
    }
    for (const Step& step : steps) {
      for (const int slot : step.outputs) {
        if (made_.contains(slot)) export_slot(slot);
      }
    }
    segment_->signature.uses = builder_.input_uses();
    Graph graph = builder_.finish();
    segment_->nodes_that_index = nodes_that_index(graph);
    plan_rooms(*segment_, graph, slots_, environment_);
    return {segment_, std::move(graph)};
  }

 private:
  void lower(const Step& step) {
    with_context([&] { return describe(*step.node); },
                 [&] { define_outputs(step, step.op != nullptr ? call_operator(step) : inline_branch(step)); });
  }

  std::vector<Item> call_operator(const Step& step) {
    onnx::Call call{*step.node, builder_};
    for (const int slot : step.inputs) call.inputs.push_back(item_of(slot));
    if (step.op->measure) {
      call.measured = call.input(call.inputs.size() - 1);
      call.inputs.pop_back();
    }
    if (!step.bodies.empty() && needs_blocks(call)) throw NotKnownYet();
    const std::string& name = display_name(*step.node);
    builder_.set_origin(name.empty() ? slots_[step.outputs.front()].name : name);
    step.op->lower(call);
    return std::move(call.outputs);
  }

  std::vector<Item> inline_branch(const Step& step) {
    const Item item = item_of(step.inputs.front());
    const auto* condition = std::get_if<Tensor>(&item);
    require(
        condition != nullptr && condition->type() == boolean && builder_.sizes().equal(product(condition->shape()), 1),
        "the condition must be one boolean");
    const bool is_false = builder_.sizes().equal(builder_.known_integers(*condition).front(), 0);
    const Routine& branch = step.bodies[is_false ? 1 : 0];
    for (const Step& inner : branch.steps) lower(inner);
    std::vector<Item> results;
    for (const int slot : branch.outputs) results.push_back(item_of(slot));
    return results;
  }

  void define_outputs(const Step& step, std::vector<Item> results) {
    for (size_t number = 0; number < step.outputs.size(); ++number) {
      const int slot = step.outputs[number];
      if (slot < 0) continue;
      require(number < results.size(), "it lists {} outputs, but gives only {}", step.outputs.size(), results.size());
      for (const Tensor tensor : tensors_of(results[number])) {
        check_size(tensor);
        if (builder_.graph().values[tensor.value()].name.empty()) builder_.set_name(tensor, slots_[slot].name);
      }
      items_[slot] = std::move(results[number]);
      made_.insert(slot);
    }
  }

  void check_size(Tensor tensor) {
    require(tensor.shape().size() <= onnx::limits::rank, "its result has rank {}, and the limit is {}", tensor.rank(),
            onnx::limits::rank);
    const Integers shape = evaluate(tensor.shape(), builder_.sizes().examples());
    const int64_t most = options_.memory_limit > 0 ? options_.memory_limit : int64_t{1} << 56;
    require(element_count(shape) <= most / static_cast<int64_t>(size_of(tensor.type())),
            "its result, {} {}, exceeds the memory limit of {} bytes", tensor.type(), shape, most);
  }

  Item item_of(int slot) {
    if (slot < 0) return {};
    if (const auto found = items_.find(slot); found != items_.end()) return found->second;
    return items_[slot] = import_slot(slot);
  }

  Item import_slot(int slot) {
    const Content& content = environment_[slot];
    const auto named = [&](Tensor tensor) {
      builder_.set_name(tensor, slots_[slot].name);
      return tensor;
    };
    const bool never_changes = kind_of(slots_[slot].initial) == Kind::tensor && !slots_[slot].is_input;
    if (never_changes) return named(builder_.constant(std::get<Held>(content).to_host()));

    Signature& signature = segment_->signature;
    const std::span<const Held> held = interpreter::tensors_of(content);
    signature.reads.push_back({slot, kind_of(content), signature.tensors.size(), held.size()});
    std::vector<Tensor> tensors;
    for (const Held& tensor : held) tensors.push_back(named(import_tensor(tensor, slot, tensors.size())));
    if (kind_of(content) == Kind::sequence) return tensors;
    return tensors.empty() ? Item() : tensors.front();
  }

  Tensor import_tensor(const Held& held, int slot, size_t element) {
    Signature& signature = segment_->signature;
    const int number = static_cast<int>(signature.tensors.size());
    Signature::Expected& expected = signature.tensors.emplace_back(Signature::Expected{held.type});
    if (held.is_constant) return builder_.constant(expected.constant.emplace(held.to_host()));

    const Signature::Expected* before = as_seen_before(slot, element);
    Shape shape;
    for (size_t axis = 0; axis < held.shape.size(); ++axis) {
      const Signature::Extent extent = choose_extent(held, axis, before);
      expected.shape.push_back(extent);
      shape.push_back(extent.symbol < 0 ? extent.fixed : Expr::symbol(extent.symbol));
    }
    const Tensor tensor = builder_.input(held.type, shape, slots_[slot].arrangement, [&held] {
      if (!held.memory && held.bytes() > 0) throw NeedsData();
      // The segment may keep these elements, and the caller may change its own.
      return held.copy_to(nullptr).to_host();
    });
    signature.ports.push_back(number);
    if (slots_[slot].arrangement == Arrangement()) sources_[tensor.value()] = {Segment::Source::environment, number};
    return tensor;
  }

  const Signature::Expected* as_seen_before(int slot, size_t element) const {
    if (earlier_ == nullptr) return nullptr;
    const auto read = std::ranges::find(earlier_->reads, slot, &Signature::Read::slot);
    return read != earlier_->reads.end() && element < read->count ? &earlier_->tensors[read->first + element] : nullptr;
  }

  // An extent is compiled in if its maker held it constant, unless it has been seen to change, as in a loop.
  Signature::Extent choose_extent(const Held& held, size_t axis, const Signature::Expected* before) {
    const int64_t extent = held.shape[axis];
    const bool has_changed = before != nullptr && before->shape.size() == held.shape.size() &&
                             (before->shape[axis].symbol >= 0 || before->shape[axis].fixed != extent);
    const Expr pattern = held.pattern ? (*held.pattern)[axis] : Expr();
    if (extent == 0 || (held.pattern && pattern.is_constant() && !has_changed)) return {extent};

    const int fresh = static_cast<int>(builder_.sizes().examples().size());
    const int symbol =
        pattern.is_constant() ? fresh : symbols_.try_emplace({pattern.hash(), extent}, fresh).first->second;
    if (symbol == fresh) builder_.sizes().add_symbol(extent);
    return {extent, symbol};
  }

  // Whether a kept output is its own input, as the encoder's keys are in a decoder.
  bool stays_as_it_is(int slot) const {
    const auto input = items_.find(slots_[slot].kept_input);
    return input != items_.end() && std::ranges::equal(tensors_of(input->second), tensors_of(items_.at(slot)), {},
                                                       &Tensor::value, &Tensor::value);
  }

  void export_slot(int slot) {
    const Item& item = items_.at(slot);
    Segment::Write write{slot, static_cast<Kind>(item.index())};
    // What the caller receives must be memory of its own, and is best written there at once.
    const bool is_returned = slots_[slot].output >= 0 && write.kind == Kind::tensor && !stays_as_it_is(slot);
    for (const Tensor tensor : tensors_of(item)) {
      write.sources.push_back(is_returned ? add_output(tensor, slots_[slot]) : source_of(tensor));
    }
    segment_->writes.push_back(std::move(write));
  }

  Segment::Source source_of(Tensor tensor) {
    if (const auto found = sources_.find(tensor.value()); found != sources_.end()) return found->second;
    if (!builder_.is_constant(tensor)) return sources_[tensor.value()] = add_output(tensor, {});
    segment_->constants.push_back(hold_constant(builder_.known(tensor)));
    return sources_[tensor.value()] = {Segment::Source::constant, static_cast<int>(segment_->constants.size()) - 1};
  }

  Segment::Source add_output(Tensor tensor, const Slot& slot) {
    const bool has_arrangement = slot.arrangement != Arrangement();
    const Shape shape = has_arrangement ? Shape{Layout::of(tensor.shape(), slot.arrangement).size} : tensor.shape();
    builder_.output(tensor, slot.arrangement);
    segment_->outputs.push_back(
        {tensor.type(), std::make_shared<const Shape>(shape), has_arrangement, slot.output, slot.kept_input >= 0});
    return {Segment::Source::output, static_cast<int>(segment_->outputs.size()) - 1};
  }

  const std::vector<Slot>& slots_;
  const Environment& environment_;
  const InterpreterOptions& options_;
  const Signature* earlier_;  // Of the latest segment that starts at the same step.

  GraphBuilder builder_;
  std::shared_ptr<Segment> segment_ = std::make_shared<Segment>();
  bool has_work_ = false;
  std::unordered_map<int, Item> items_;
  std::unordered_set<int> made_;                         // The slots that the segment's own steps define.
  std::unordered_map<int, Segment::Source> sources_;     // By value.
  std::map<std::pair<uint64_t, int64_t>, int> symbols_;  // Extents of one pattern and one value share a symbol.
};

}  // namespace

Lowered lower_segment(const Routine& routine, size_t begin, const std::vector<Slot>& slots,
                      const Environment& environment, const InterpreterOptions& options) {
  const auto earlier = routine.caches[begin].segments();
  const std::span<const Step> steps = routine.steps;
  for (size_t stop = steps.size();;) {
    Lowering lowering(slots, environment, options, earlier ? &earlier->back()->signature : nullptr);
    size_t end = begin;
    bool is_spoiled = false;
    for (; end < stop && !steps[end].runs_on_host; ++end) {
      // A segment serves one length of each sequence. A step that takes one stands alone, so that a sequence which
      // grows in a loop compiles nothing else again.
      if (lowering.takes_outside_sequence(steps[end])) {
        if (end > begin) break;
        stop = end + 1;
      }
      is_spoiled = !lowering.add(steps[end]);
      if (is_spoiled) break;
    }
    if (!is_spoiled) {
      Lowered lowered = lowering.finish(steps.subspan(begin, end - begin));
      lowered.segment->end = end;
      return lowered;
    }
    if (end == begin && steps[begin].bodies.empty()) {
      fail("{}: the sizes of its results cannot be worked out from its inputs", describe(*steps[begin].node));
    }
    stop = end;
  }
}

}  // namespace marquet::core::interpreter
