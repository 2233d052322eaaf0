#include "runtime/interpreter/sequences.hpp"

#include <algorithm>

namespace marquet::core::interpreter {
namespace {

constexpr std::string_view operators[] = {"Identity", "SequenceAt", "SequenceErase", "SequenceInsert",
                                          "SequenceLength"};

// Counted from the end if negative, and the last if left out. With `spare`, the one after the last is allowed too.
int64_t position_in(const Content& content, int64_t length, int64_t spare) {
  int64_t position = length - 1 + spare;
  if (kind_of(content) != Kind::nothing) {
    const auto* tensor = std::get_if<Held>(&content);
    require(tensor != nullptr && is_integer(tensor->type) && element_count(tensor->shape) == 1,
            "the position must be one integer");
    position = tensor->to_host().integers().front();
  }
  require(position >= -length && position < length + spare, "position {} is outside a sequence of {} tensors", position,
          length);
  return position < 0 ? position + length : position;
}

}  // namespace

bool handles_sequence(const Step& step, const Environment& environment) {
  return step.op != nullptr && !step.inputs.empty() && kind_of(environment[step.inputs.front()]) == Kind::sequence &&
         step.node->domain.empty() && std::ranges::count(operators, step.node->op_type) > 0;
}

Content run_on_sequence(const Step& step, Environment& environment) {
  const std::string& type = step.node->op_type;
  const auto input = [&](size_t number) -> const Content& {
    return environment[number < step.inputs.size() ? step.inputs[number] : -1];
  };
  const int64_t length = std::ssize(tensors_of(input(0)));
  if (type == "SequenceLength") return hold(Array::of_integers(i64, {}, {&length, 1}));
  if (type == "SequenceAt") return tensors_of(input(0))[position_in(input(1), length, 0)];

  const int slot = step.inputs.front();
  auto sequence =
      std::get<std::vector<Held>>(std::ranges::count(step.dying, slot) > 0 ? environment.take(slot) : input(0));
  if (type == "SequenceErase") sequence.erase(sequence.begin() + position_in(input(1), length, 0));
  if (type == "SequenceInsert") {
    require(kind_of(input(1)) == Kind::tensor, "input 1 must be a tensor");
    sequence.insert(sequence.begin() + position_in(input(2), length, 1), std::get<Held>(input(1)))->is_constant = false;
  }
  return sequence;
}

}  // namespace marquet::core::interpreter
