#include "onnx/operators/operators.hpp"

#include "onnx/type_codes.hpp"

namespace marquet::core::onnx {

void add(OperatorTable& table, const char* name, void (*lower)(Call&)) { table[name].lower = lower; }

void add(OperatorTable& table, const char* name, Tensor (*lower)(Call&)) {
  table[name].lower = [lower](Call& call) { call.give(lower(call)); };
}

Tensor scalar_in(const Call& call, size_t input) {
  const Tensor x = call.input(input);
  require(x.sizes().equal(product(x.shape()), 1), "input {} must have one element, but has shape {}", input,
          example_shape(x));
  return reshape(x, {});
}

Shape sizes_in(const Call& call, size_t input) {
  require_integer(call.input(input), fmt::format("input {}", input));
  return call.builder.known_integers(call.input(input));
}

Expr size_in(const Call& call, size_t input) {
  return call.builder.known_integers(convert(scalar_in(call, input), i64))[0];
}

Integers integers_in(const Call& call, size_t input) {
  require_integer(call.input(input), fmt::format("input {}", input));
  return call.builder.known(call.input(input)).integers();
}

int64_t integer_in(const Call& call, size_t input) { return call.builder.known(scalar_in(call, input)).integers()[0]; }
std::vector<double> reals_in(const Call& call, size_t input) { return call.builder.known(call.input(input)).reals(); }
double real_in(const Call& call, size_t input) { return call.builder.known(scalar_in(call, input)).reals()[0]; }

std::optional<Shape> sizes_from(const Call& call, std::string_view attribute, size_t input) {
  if (call.has_input(input)) return sizes_in(call, input);
  return call.has(attribute) ? std::optional(to_shape(call.integers(attribute))) : std::nullopt;
}

std::optional<Integers> integers_from(const Call& call, std::string_view attribute, size_t input) {
  if (call.has_input(input)) return integers_in(call, input);
  return call.has(attribute) ? std::optional(call.integers(attribute)) : std::nullopt;
}

Shape checked_shape(const Call& call, Shape shape) {
  for (const Expr extent : shape)
    require(!call.builder.sizes().less(extent, 0), "shape {} has a negative extent", shape);
  return shape;
}

Type type_from(const Call& call, std::string_view attribute, Type otherwise) {
  const int64_t code = call.integer(attribute, 0);
  return code == 0 ? otherwise : type_of_code(code);
}

Window with_pads(const Call& call, Window window) {
  const Shape pads = to_shape(call.integers("pads", Integers{}));
  window.before = part_of(pads, 0, pads.size() / 2);
  window.after = part_of(pads, pads.size() / 2, pads.size());
  return window;
}

Window window_from(const Call& call, Tensor x, Window kernel) {
  enum AutoPad : uint8_t { not_set, valid, same_upper, same_lower };
  const int mode = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}, "NOTSET");
  kernel.strides = call.integers("strides", Integers{});
  kernel.dilations = call.integers("dilations", Integers{});
  kernel.ceil_mode = call.integer("ceil_mode", 0) != 0 && mode == not_set;
  Window window = completed(mode == not_set ? with_pads(call, kernel) : kernel, x);
  for (int axis = 0; mode >= same_upper && axis + 2 < x.rank(); ++axis) {
    // The last window starts this far before the end of the input.
    const int64_t last_run = x.sizes().fix((x.extent(axis + 2) - 1) % window.strides[axis]) + 1;
    const int64_t total = std::max<int64_t>(window.span(axis) - last_run, 0);
    window.before[axis] = mode == same_upper ? total / 2 : total - total / 2;
    window.after[axis] = total - window.before[axis];
  }
  return window;
}

Window convolution_window_from(const Call& call, Tensor x, Tensor weights) {
  require_rank(weights, x.rank(), "the weights");
  const Window kernel = with_kernel_of({}, weights);
  require(call.integers("kernel_shape", kernel.kernel) == kernel.kernel, "kernel_shape does not match weights {}",
          example_shape(weights));
  return window_from(call, x, kernel);
}

}  // namespace marquet::core::onnx
