#include <algorithm>

#include "ops/builder_state.hpp"

namespace marquet::core {
namespace {

bool is_empty(const Shape& shape) { return std::ranges::count(shape, Expr(0)) > 0; }

// Decides which extents are 0, so that no node ever has to run over nothing.
Shape settled(Sizes& sizes, Shape shape) {
  for (Expr& extent : shape) {
    if (!sizes.less(0, extent)) extent = sizes.fix(extent);
  }
  element_count(evaluate(shape, sizes.examples()));
  return shape;
}

// A store rounds to f16 and bf16 by itself, which keeps a view of such a tensor a plain load.
Scalar for_storing(Point& point, Scalar value, Type type) {
  return value.is_number() ? point.real(type, value.number()) : cast(value, register_type(type));
}

}  // namespace

Sizes& Tensor::sizes() const { return builder_->sizes(); }
Type Tensor::type() const { return builder_->graph().values[value_].type; }
const Shape& Tensor::shape() const { return builder_->state_->facts[value_].shape; }

Scalar Point::at(Tensor tensor, Index position, Guards guards) {
  invariant(position.size() == tensor.shape().size(), "an index has the wrong rank");
  const Type type = register_type(tensor.type());
  if (is_empty(tensor.shape())) return integer(type, 0);
  const std::optional<Array>& constant = tensor.builder().graph().values[tensor.value()].constant;
  if (constant && guards.empty() && std::ranges::all_of(position, &Expr::is_constant)) {
    const int64_t offset = flatten(position, tensor.shape()).constant();
    invariant(offset >= 0 && offset < constant->size(), "an index lies outside its tensor");
    return is_float(type) ? real(type, read_real(constant->type, constant->data.get(), offset))
                          : integer(type, read_integer(constant->type, constant->data.get(), offset));
  }
  return load(tensor.value(), type, std::move(position), std::move(guards));
}

Scalar Point::broadcast(Tensor tensor) {
  invariant(tensor.shape().size() <= index.size(), "a tensor is broadcast to a lower rank");
  Index position(index.end() - tensor.rank(), index.end());
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    // An extent that is the axis's own needs no decision: if it is 1, the position is 0 anyway.
    const bool same =
        position[axis] == Expr::axis(static_cast<int>(index.size()) - tensor.rank() + axis, tensor.extent(axis));
    if (!same && tensor.sizes().equal(tensor.extent(axis), 1)) position[axis] = 0;
  }
  return at(tensor, std::move(position));
}

GraphBuilder::GraphBuilder() : state_(std::make_unique<State>()) {}
GraphBuilder::~GraphBuilder() = default;

Sizes& GraphBuilder::sizes() { return state_->graph.sizes; }
const Graph& GraphBuilder::graph() const { return state_->graph; }
Graph GraphBuilder::finish() { return std::move(state_->graph); }
const GraphBuilder::InputUses& GraphBuilder::input_uses() const { return state_->input_uses; }
void GraphBuilder::set_origin(std::string name) { state_->graph.origins.push_back(std::move(name)); }
void GraphBuilder::set_name(Tensor tensor, std::string name) {
  state_->graph.values[tensor.value()].name = std::move(name);
}

bool GraphBuilder::is_constant(Tensor tensor) {
  return !state_->facts[tensor.value()].uses_inputs && !state_->facts[tensor.value()].uses_symbols;
}

Tensor GraphBuilder::add_value(Type type, const Shape& shape) {
  Value value{type, settled(sizes(), shape)};
  if (is_empty(value.shape)) value.constant = Array::allocate(type, evaluate(value.shape, sizes().examples()));
  state_->facts.push_back(
      {.shape = value.shape, .uses_symbols = std::ranges::any_of(value.shape, &Expr::uses_symbols)});
  return {*this, state_->graph.add_value(std::move(value))};
}

void GraphBuilder::add_node(Node node) {
  Graph& graph = state_->graph;
  // Only a device can run a custom kernel, so what it writes is never a constant.
  bool inputs = node.as<Custom>() != nullptr, symbols = std::ranges::any_of(node.expressions(), &Expr::uses_symbols);
  for (const int value : node.reads()) {
    inputs |= state_->facts[value].uses_inputs;
    symbols |= state_->facts[value].uses_symbols;
  }
  for (const int value : node.writes()) {
    State::Facts& facts = state_->facts[value];
    facts.writer = static_cast<int>(graph.nodes.size());
    facts.uses_inputs = inputs;
    facts.uses_symbols |= symbols;
  }
  if (!graph.origins.empty()) node.origins = {static_cast<int>(graph.origins.size()) - 1};
  graph.nodes.push_back(std::move(node));
}

Tensor GraphBuilder::add_node(Anchor anchor, Type type, const Shape& shape) {
  const Tensor result = add_value(type, shape);
  if (is_empty(result.shape())) return result;
  Point point(result.shape());
  point.store(result.value(), point.index, point.result(0, type));
  add_node({std::move(anchor), result.shape(), point.finish()});
  return result;
}

Tensor GraphBuilder::input(Type type, Shape shape, Arrangement arrangement, std::function<Array()> contents) {
  const Tensor tensor = add_value(type, shape);
  Layout::of(tensor.shape(), arrangement);
  state_->graph.values[tensor.value()].arrangement = std::move(arrangement);
  state_->facts[tensor.value()].input = static_cast<int>(state_->contents.size());
  state_->facts[tensor.value()].uses_inputs = !is_empty(tensor.shape());
  state_->graph.inputs.push_back(tensor.value());
  state_->contents.push_back(std::move(contents));
  return tensor;
}

Tensor GraphBuilder::constant(Array array) {
  const Tensor tensor = add_value(array.type, to_shape(array.shape));
  state_->graph.values[tensor.value()].constant = std::move(array);
  return tensor;
}

Tensor GraphBuilder::arrange(Tensor tensor, Arrangement arrangement) {
  Layout::of(tensor.shape(), arrangement);
  const Tensor copy = add_value(tensor.type(), tensor.shape());
  state_->graph.values[copy.value()].arrangement = std::move(arrangement);
  if (!is_empty(copy.shape())) add_node(copy_node(graph(), tensor.value(), copy.value()));
  return copy;
}

void GraphBuilder::output(Tensor tensor, Arrangement arrangement) {
  const Tensor copy = arrange(tensor, std::move(arrangement));
  set_name(copy, graph().values[tensor.value()].name);
  state_->graph.outputs.push_back(copy.value());
}

Tensor GraphBuilder::generate(Type type, const Shape& shape, const PointFunction& element) {
  const Shape domain = settled(sizes(), shape);
  if (is_empty(domain)) return add_value(type, domain);
  Point point(domain);
  const Scalar value = for_storing(point, element(point), type);
  const Tensor result = add_value(type, domain);
  point.store(result.value(), point.index, value);
  add_node({Map{}, domain, point.finish()});
  return result;
}

Tensor GraphBuilder::reduce(Type type, const Shape& shape, const Shape& window, Op fold, const PointFunction& element) {
  const Shape all = settled(sizes(), joined(shape, window));
  if (is_empty(all))
    return generate(type, shape, [&](Point& point) { return point.add(identity_of(fold, register_type(type))); });
  Point point(all);
  const Scalar value = for_storing(point, element(point), type);
  return add_node(Reduce{{all, point.finish(value)}, {fold}}, type, shape);
}

Tensor GraphBuilder::update(Tensor base, const Shape& domain,
                            const std::function<Change(Point&, Tensor current)>& change) {
  const Shape points = domain.empty() ? Shape{1} : settled(sizes(), domain);
  if (is_empty(points) || is_empty(base.shape())) return base;
  const Tensor result = add_value(base.type(), base.shape());
  Point point(domain);
  const auto [index, element, guards] = change(point, result);
  point.store(result.value(), index, for_storing(point, element, base.type()), guards);
  Formula formula = point.finish();
  // The guards may be such that it never stores.
  if (formula.code.empty()) return base;
  add_node({Update{base.value()}, points, std::move(formula)});
  return result;
}

Tensor GraphBuilder::contract(Tensor input, Tensor weights, Integers strides, Integers dilations) {
  const int spatial = static_cast<int>(strides.size());
  if (dilations.empty()) dilations.assign(spatial, 1);
  invariant(input.rank() == spatial + 3 && weights.rank() == spatial + 3,
            "a contraction's operands have the wrong rank");
  require(input.type() == weights.type() || (is_integer(input.type()) && is_integer(weights.type()) &&
                                             size_of(input.type()) + size_of(weights.type()) == 2),
          "cannot multiply {} by {}: the types must match", input.type(), weights.type());
  require(sizes().equal(input.extent(0), weights.extent(0)) && sizes().equal(input.extent(-1), weights.extent(-1)),
          "cannot contract {} with {}: the first and last extents must match", input.shape(), weights.shape());
  Shape domain{input.extent(0), input.extent(1)};
  for (int n = 0; n < spatial; ++n) {
    const Expr reach = (weights.extent(2 + n) - 1) * dilations[n] + 1;
    require(!sizes().less(input.extent(2 + n) + strides[n], reach),
            "a window of {} does not fit an input of {}, padding included", reach, input.extent(2 + n));
    domain.push_back((input.extent(2 + n) - reach) / strides[n] + 1);
  }
  domain.push_back(weights.extent(1));

  const bool half = input.type() == f16 || input.type() == bf16;
  Contraction contraction{operand_of(graph(), input.value()), operand_of(graph(), weights.value()), std::move(strides),
                          std::move(dilations), half ? input.type() : f32};
  const Type type = contraction.result_type();
  if (is_empty(input.shape()) || is_empty(weights.shape())) return generate(type, domain, [](Point&) { return 0.0; });
  return add_node(std::move(contraction), type, domain);
}

Tensor GraphBuilder::normalize(Tensor input, Normalize::Kind kind, int row_axes, double epsilon) {
  require(is_float(storage_type(input.type())), "cannot normalise type {}: it must be a float type", input.type());
  return add_node(Normalize{operand_of(graph(), input.value()), kind, row_axes, epsilon}, input.type(), input.shape());
}

Tensor GraphBuilder::scan(Tensor input, Op fold) {
  return add_node(Scan{operand_of(graph(), input.value()), fold}, input.type(), input.shape());
}

std::pair<Tensor, Tensor> GraphBuilder::sort(Tensor input, bool descending, Expr kept) {
  require(!sizes().less(input.extent(-1), kept), "cannot keep {} of {} elements", kept, input.extent(-1));
  Shape shape = input.shape();
  shape.back() = kept;
  const Tensor values = add_value(input.type(), shape), positions = add_value(i64, shape);
  if (is_empty(values.shape())) return {values, positions};
  Point point(shape);
  point.store(values.value(), point.index, point.result(0, input.type()));
  point.store(positions.value(), point.index, point.result(1, i64));
  add_node({Sort{operand_of(graph(), input.value()), descending}, shape, point.finish()});
  return {values, positions};
}

Tensor GraphBuilder::custom_output(Type type, const Shape& shape) {
  const Tensor tensor = add_value(type, shape);
  state_->graph.values[tensor.value()].arrangement = Arrangement{};
  return tensor;
}

void GraphBuilder::custom(Custom kernel, int64_t groups) { add_node({std::move(kernel), {groups}, {}}); }

Tensor GraphBuilder::concat(std::span<const Tensor> parts, int axis) {
  require(!parts.empty(), "there is nothing to concatenate");
  Shape shape = parts[0].shape();
  require(axis >= 0 && axis < parts[0].rank(), "axis {} is out of range for shape {}", axis, shape);
  Concat concat{{}, axis, -1};
  Expr length = 0;
  for (const Tensor& part : parts) {
    if (part.rank() == parts[0].rank()) shape[axis] = part.extent(axis);
    require(part.type() == parts[0].type() && sizes().equal(part.shape(), shape),
            "cannot concatenate {} {} and {} {} on axis {}: the types and the other extents must match",
            parts[0].type(), parts[0].shape(), part.type(), part.shape(), axis);
    length = length + part.extent(axis);
    if (!is_empty(part.shape())) concat.parts.push_back(part.value());
  }
  if (concat.parts.size() == 1) return {*this, concat.parts[0]};
  shape[axis] = length;
  const Tensor whole = add_value(parts[0].type(), shape);
  concat.whole = whole.value();
  if (!concat.parts.empty()) add_node({std::move(concat), shape, {}});
  return whole;
}

}  // namespace marquet::core
