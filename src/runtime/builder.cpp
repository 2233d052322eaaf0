#include <algorithm>
#include <cmath>
#include <marquet/engine.hpp>

#include "base/context.hpp"
#include "onnx/writer.hpp"
#include "runtime/objects.hpp"
#include "runtime/recording.hpp"

namespace marquet {
namespace {

using core::require;
using core::with_context;
using Recording = Value::Recording;

// Divides by 2 to 6, 8, 10, 16 and 32, so most networks accept it.
constexpr int64_t default_example = 480;

core::onnx::Attribute converted(const Attribute& attribute) {
  return std::visit(
      []<class T>(const T& held) -> core::onnx::Attribute {
        if constexpr (std::is_same_v<T, Memory>) {
          return core::to_array(held);
        } else {
          return held;
        }
      },
      attribute.held);
}

core::Array scalar_of(int64_t number, Type type) {
  core::Array array = core::Array::of_integers(type, {}, {&number, 1});
  if (core::is_float(type) || array.integers().front() == number) return array;
  return core::Array::of_integers(f32, {}, {&number, 1});
}

core::Array scalar_of(double number, Type type) {
  const core::Array array = core::Array::of_reals(type, {}, {&number, 1});
  return core::is_float(type) || array.reals().front() == number ? array : core::Array::of_reals(f32, {}, {&number, 1});
}

void require_alike(core::Tensor expected, core::Tensor found, std::string_view what) {
  require(expected.type() == found.type() && expected.sizes().equal(expected.shape(), found.shape()),
          "{} must be {} {}, but is {} {}", what, expected.type(), expected.shape(), found.type(), found.shape());
}

void require_outermost(const Recording& recording) {
  require(recording.open_scopes.size() == 1, "it cannot be used inside a branch or a loop");
}

void require_flag(core::Tensor flag) {
  require(flag.type() == boolean && core::product(flag.shape()) == 1, "the test must be one boolean, but is {} {}",
          flag.type(), flag.shape());
}

}  // namespace

Builder Value::builder() const { return Builder(recording_); }
Value Value::codes() const { return {recording_, recording_->stored(number_)}; }
Type Value::type() const { return recording_->entries[codes().number_].tensor.type(); }
std::string Value::name() const { return recording_->entries[codes().number_].name; }

Integers Value::shape() const {
  Integers extents;
  for (const core::Expr extent : recording_->entries[number_].tensor.shape()) {
    extents.push_back(extent.is_constant() ? extent.constant() : -1);
  }
  return extents;
}

Value Value::named(const std::string& name) const {
  recording_->rename(codes().number_, name);
  return *this;
}

Value Value::stored_as(Format format, Integers pad_before, Integers pad_after) const {
  return with_context(name(), [&] {
    Recording::Entry& entry = recording_->entries[codes().number_];
    const auto is_it = [&](const Recording::Port& input) { return input.value == codes().number_; };
    const auto takes_it = [&](const Recording::Scope& scope) { return std::ranges::any_of(scope.inputs, is_it); };
    require(!entry.constant && std::ranges::none_of(recording_->open_scopes, takes_it),
            "only the result of an operation can be given a format; `reorder` makes one of an input or a constant");
    const core::Arrangement arrangement{format, std::move(pad_before), std::move(pad_after)};
    core::Layout::of(entry.tensor.shape(), arrangement);
    entry.forced = arrangement;
    return *this;
  });
}

Value Value::with_quantization(const Quantization& quantization) const {
  return with_context("with_quantization", [&] {
    Arguments inputs = builder().parameters_of(quantization, type());
    inputs.insert(inputs.begin(), codes());
    Value real = builder().op("DequantizeLinear", inputs, {{"axis", quantization.axis}});
    recording_->entries[real.number_].codes = codes().number_;
    return real;
  });
}

Value Value::quantized(Type type, const Quantization& quantization) const {
  return with_context("quantized", [&] {
    Arguments inputs = builder().parameters_of(quantization, type);
    inputs.insert(inputs.begin(), *this);
    return builder().op("QuantizeLinear", inputs, {{"axis", quantization.axis}}).with_quantization(quantization);
  });
}

Builder::Builder() : recording_(std::make_shared<Recording>()) {}

Arguments Builder::parameters_of(const Quantization& quantization, Type type) {
  const auto& [scales, given_zeros, axis] = quantization;
  require(core::is_integer(type), "codes must be integers, but are {}", type);
  require(!scales.empty() && std::ranges::all_of(scales, [](float scale) { return scale > 0 && std::isfinite(scale); }),
          "scales must be positive and finite, but are {}", scales);
  require(given_zeros.size() <= 1 || given_zeros.size() == scales.size(), "there are {} zero points for {} scales",
          given_zeros.size(), scales.size());
  Integers zeros = given_zeros;
  zeros.resize(scales.size(), zeros.empty() ? 0 : zeros.front());
  const Integers shape = scales.size() == 1 ? Integers{} : Integers{static_cast<int64_t>(scales.size())};
  const core::Array stored_zeros = core::Array::of_integers(type, shape, zeros);
  require(stored_zeros.integers() == zeros, "the zero points {} do not fit {}", given_zeros, type);
  return {constant(shape, scales), Value(recording_, recording_->add_constant(stored_zeros))};
}

int Builder::number_of(const Value& value) const {
  require(value.recording_ == recording_, "the value \"{}\" belongs to another builder", value.name());
  const int scope = recording_->entries[value.number_].scope;
  require(std::ranges::count(recording_->open_scopes, scope, &Recording::Scope::number) != 0,
          "the value \"{}\" was made inside a branch or loop, and can leave it only as a result", value.name());
  return value.number_;
}

std::vector<int> Builder::numbers_of(const Values& values) const {
  std::vector<int> numbers;
  for (const Value& value : values) numbers.push_back(number_of(value));
  return numbers;
}

std::vector<int> Builder::numbers_of(const Arguments& arguments) {
  Type number_type = f32;
  for (const Argument& argument : arguments) {
    const auto* value = std::get_if<Value>(&argument.held);
    if (value == nullptr) continue;
    if (const Type type = recording_->entries[number_of(*value)].tensor.type(); type != boolean) number_type = type;
  }
  const auto number_for = [&]<class T>(const T& held) {
    if constexpr (std::is_same_v<T, Value>) {
      return held.number_;
    } else if constexpr (std::is_same_v<T, Integers>) {
      return recording_->add_constant(core::Array::of_integers(i64, {static_cast<int64_t>(held.size())}, held));
    } else if constexpr (std::is_arithmetic_v<T>) {
      return recording_->add_constant(scalar_of(held, number_type));
    } else {
      return Recording::omitted;
    }
  };
  std::vector<int> numbers;
  for (const Argument& argument : arguments) numbers.push_back(std::visit(number_for, argument.held));
  while (!numbers.empty() && numbers.back() == Recording::omitted) numbers.pop_back();
  return numbers;
}

Values Builder::values_of(const std::vector<int>& numbers) const {
  Values values;
  for (const int number : numbers) values.push_back({recording_, number});
  return values;
}

Value Builder::input(const std::string& name, const Layout& layout, const std::vector<std::string>& symbols) {
  return with_context(fmt::format("input \"{}\"", name), [&] {
    require_outermost(*recording_);
    require(symbols.empty() || symbols.size() == layout.shape.size(), "there are {} symbols for the shape {}",
            symbols.size(), layout.shape);
    core::onnx::Port port{.arrangement = core::arrangement_of(layout)};
    port.shape.emplace();
    core::Shape shape;
    for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
      const int64_t extent = layout.shape[axis];
      const std::string symbol = symbols.empty() ? "" : symbols[axis];
      require(extent >= -1, "an extent must be -1 or more, but the shape is {}", layout.shape);
      const bool varies = extent == -1 || !symbol.empty();
      require(!varies || layout.is_plain(), "with a format or padding every extent must be fixed, but axis {} is not",
              axis);
      shape.push_back(varies ? recording_->unknown_size(extent == -1 ? default_example : extent, symbol) : extent);
      port.shape->push_back({varies ? -1 : extent, symbol});
    }
    core::Layout::of(shape, port.arrangement);
    const int number = recording_->add_unknown("input", layout.type, shape);
    recording_->rename(number, name);
    recording_->open_scopes.front().inputs.push_back({number, port});
    return Value(recording_, number);
  });
}

Value Builder::constant(const Memory& contents) {
  return {recording_, recording_->add_constant(core::to_array(contents))};
}

void Builder::output(const std::string& name, const Value& value, Format format, Integers pad_before,
                     Integers pad_after) {
  with_context(fmt::format("output \"{}\"", name), [&] {
    require_outermost(*recording_);
    const int number = recording_->stored(number_of(value));
    const core::Arrangement arrangement{format, std::move(pad_before), std::move(pad_after)};
    core::Layout::of(recording_->entries[number].tensor.shape(), arrangement);
    auto& outputs = recording_->open_scopes.front().outputs;
    const auto has_name = [&](const Recording::Port& output) { return output.port.name == name; };
    if (name != value.name() || std::ranges::any_of(outputs, has_name)) recording_->claim(name);
    outputs.push_back({number, {.name = name, .arrangement = arrangement}});
  });
}

Value Builder::state(const std::string& name, const Memory& initial) {
  const core::Array array = core::to_array(initial);
  Value value = input(name, {array.type, array.shape});
  recording_->entries[value.number_].constant = array;
  recording_->next_of_state[value.number_] = value.number_;
  return value;
}

void Builder::assign(const Value& state, const Value& next) {
  with_context("assign", [&] {
    require_outermost(*recording_);
    const auto found = recording_->next_of_state.find(recording_->stored(number_of(state)));
    require(found != recording_->next_of_state.end(), "\"{}\" was not made by `state`", state.name());
    const int number = recording_->stored(number_of(next));
    require_alike(recording_->entries[found->first].tensor, recording_->entries[number].tensor, "the next value");
    found->second = number;
  });
}

Values Builder::op(std::string_view name, const Arguments& inputs, const Attributes& attributes, int outputs) {
  return with_context(std::string(name), [&] {
    core::onnx::Node node = core::node_named(name);
    for (const auto& [key, attribute] : attributes) node.attributes.emplace(key, converted(attribute));
    return values_of(recording_->call(std::move(node), numbers_of(inputs), outputs));
  });
}

Value Builder::op(std::string_view name, const Arguments& inputs, const Attributes& attributes) {
  return op(name, inputs, attributes, 1).front();
}

Value op(std::string_view name, const Arguments& inputs, const Attributes& attributes) {
  for (const Argument& input : inputs) {
    if (const auto* value = std::get_if<Value>(&input.held)) return value->builder().op(name, inputs, attributes);
  }
  core::fail("{}: no input is a value; use Builder::op instead", name);
}

Values Builder::condition(const Value& predicate, const std::function<Values()>& then,
                          const std::function<Values()>& otherwise) {
  return with_context("condition", [&] {
    Recording::Step step{core::node_named("If"), {number_of(predicate)}};
    require_flag(recording_->entries[predicate.number_].tensor);
    const auto record = [&](const char* name, const std::function<Values()>& branch) {
      step.bodies[name] = recording_->nested([&] {
        for (const int result : numbers_of(branch())) recording_->open_scopes.back().outputs.push_back({result});
      });
      return step.bodies[name].outputs;
    };
    const auto first = record("then_branch", then);
    const auto second = record("else_branch", otherwise);
    require(!first.empty() && first.size() == second.size(),
            "the branches must give the same number of values, at least 1, but give {} and {}", first.size(),
            second.size());
    for (size_t number = 0; number < first.size(); ++number) {
      const core::Tensor left = recording_->entries[first[number].value].tensor;
      const core::Tensor right = recording_->entries[second[number].value].tensor;
      require(left.type() == right.type() && left.rank() == right.rank(),
              "result {} must have one type and rank, but is {} {} and {} {}", number, left.type(), left.shape(),
              right.type(), right.shape());
      core::Shape shape = left.shape();
      for (int axis = 0; axis < left.rank(); ++axis) {
        if (shape[axis] != right.extent(axis))
          shape[axis] = recording_->unknown_size(left.sizes().example(shape[axis]));
      }
      step.outputs.push_back(recording_->add_unknown("condition", left.type(), shape));
    }
    recording_->open_scopes.back().steps.push_back(step);
    return values_of(step.outputs);
  });
}

Values Builder::loop(const Argument& count, const Values& carried, const Body& body,
                     const std::function<Value(const Values&)>& keep_going) {
  return with_context("loop", [&] {
    const auto tensor_of = [&](int number) { return recording_->entries[number].tensor; };
    const auto test = [&](const Values& values) {
      const int flag = keep_going ? number_of(keep_going(values)) : recording_->add_constant(scalar_of(1.0, boolean));
      require_flag(tensor_of(flag));
      return flag;
    };
    const auto* fixed_count = std::get_if<int64_t>(&count.held);
    std::vector<int> inputs = fixed_count ? std::vector{recording_->add_constant(scalar_of(*fixed_count, i64))}
                                          : numbers_of(Arguments{count});
    require(inputs.empty() ? keep_going != nullptr
                           : tensor_of(inputs[0]).type() == i64 && core::product(tensor_of(inputs[0]).shape()) == 1,
            "it needs a count that is one int64, or a `keep_going` test");
    inputs.resize(1, Recording::omitted);
    inputs.push_back(test(carried));
    const std::vector<int> firsts = numbers_of(carried);
    inputs.insert(inputs.end(), firsts.begin(), firsts.end());

    Recording::Step step{core::node_named("Loop"), inputs};
    std::vector<int> results;
    step.bodies["body"] = recording_->nested([&] {
      std::vector<int> locals{recording_->add_unknown("iteration", i64, {}),
                              recording_->add_unknown("on", boolean, {})};
      for (const int first : firsts) {
        locals.push_back(recording_->add_unknown("carried", tensor_of(first).type(), tensor_of(first).shape()));
      }
      for (const int local : locals) recording_->open_scopes.back().inputs.push_back({local});
      results = numbers_of(body({recording_, locals[0]}, values_of({locals.begin() + 2, locals.end()})));
      require(!results.empty() && results.size() >= firsts.size(), "the body gives {} values, but {} are carried",
              results.size(), firsts.size());
      const int flag = test(values_of({results.data(), results.data() + firsts.size()}));
      recording_->open_scopes.back().outputs.push_back({flag});
      for (const int result : results) recording_->open_scopes.back().outputs.push_back({result});
    });
    for (size_t number = 0; number < results.size(); ++number) {
      const core::Tensor result = tensor_of(results[number]);
      core::Shape shape = result.shape();
      if (number < firsts.size()) {
        require_alike(tensor_of(firsts[number]), result, fmt::format("the next carried value {}", number));
      } else {
        const bool is_known = fixed_count && !keep_going;
        shape.insert(shape.begin(), is_known ? std::max<int64_t>(*fixed_count, 0) : recording_->unknown_size(1));
      }
      step.outputs.push_back(recording_->add_unknown("loop", result.type(), shape));
    }
    recording_->open_scopes.back().steps.push_back(step);
    return values_of(step.outputs);
  });
}

Value Builder::operator[](std::string_view name) const {
  const auto& entries = recording_->entries;
  const auto found = std::ranges::find(entries, name, &Recording::Entry::name);
  require(found != entries.end(), "no value is named \"{}\"", name);
  return {recording_, static_cast<int>(found - entries.begin())};
}

void Builder::save(const std::string& path) const { core::onnx::write_model(recording_->model(), path); }

Program Engine::compile(const Builder& builder, const Options& options) const {
  return core::make_program(*this, builder.recording().model(), options);
}

}  // namespace marquet
