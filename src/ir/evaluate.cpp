// The definition of each anchor. Written to be plainly right; only contractions and sums of bytes make a concession to
// speed.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>

#include "base/parallel.hpp"
#include "ir/evaluate_formula.hpp"
#include "ir/loops.hpp"
#include "ir/strided_copy.hpp"

namespace marquet::core {
namespace {

using Column = std::vector<Number>;
using Results = std::vector<Column>;

// Anchors keep f32 sums in double until the end.
Number accumulate(Op fold, Type type, Number total, Number next) {
  const Type wide = type == f32 ? f64 : type;
  return compute(fold, wide, wide, total, next);
}

Number dot(Type type, const Number* left, const Number* right, int64_t length) {
  if (!is_float(type)) {
    uint64_t sum = 0;
    for (int64_t n = 0; n < length; ++n) sum += static_cast<uint64_t>(left[n].integer) * right[n].integer;
    return {.integer = static_cast<int64_t>(sum)};
  }
  // Several sums, so that the additions overlap.
  std::array<double, 8> sums{};
  int64_t n = 0;
  for (; n + 8 <= length; n += 8) {
    for (int lane = 0; lane < 8; ++lane) sums[lane] += left[n + lane].real * right[n + lane].real;
  }
  for (; n < length; ++n) sums[0] += left[n].real * right[n].real;
  return {.real = std::accumulate(sums.begin(), sums.end(), 0.0)};
}

void decode_fp8(Number& number) {
  const int magnitude = static_cast<int>(number.integer & 127), exponent = std::max(magnitude >> 3, 1);
  const double size = magnitude == 127 ? NAN : std::ldexp(magnitude - 8 * (exponent - 1), exponent - 10);
  number.real = number.integer >= 128 ? -size : size;
}

class AnchorEvaluator {
 public:
  AnchorEvaluator(const Node& node, const FormulaContext& context)
      : context_(context), domain_(evaluate(node.domain, context.symbols)), points_(element_count(domain_)) {}

  Results operator()(const Reduce& reduce) {
    const int64_t folded = element_count(extents(reduce.input)) / points_;
    if (std::optional<Column> sums = sums_of_bytes(reduce, folded)) return {std::move(*sums)};
    Results totals;
    for (size_t n = 0; n < reduce.folds.size(); ++n) {
      const Instruction start = identity_of(reduce.folds[n], reduce.input.formula.result(n).type);
      totals.emplace_back(points_,
                          is_float(start.type) ? Number{.real = start.real} : Number{.integer = start.integer});
    }
    note(evaluate(reduce.input.formula, extents(reduce.input), context_, [&](int64_t first, int count, auto results) {
      for (size_t n = 0; n < totals.size(); ++n) {
        for (int lane = 0; lane < count; ++lane) {
          Number& total = totals[n][(first + lane) / folded];
          total = accumulate(reduce.folds[n], reduce.input.formula.result(n).type, total, results[n][lane]);
        }
      }
    }));
    return totals;
  }

  Results operator()(const Normalize& normalize) {
    Column values = column(normalize.input);
    const Integers shape = extents(normalize.input);
    const int64_t length = element_count(std::span(shape).last(normalize.row_axes));
    for (int64_t first = 0; first < std::ssize(values); first += length)
      normalize_row(normalize.kind, normalize.epsilon, {&values[first], size_t(length)});
    return {std::move(values)};
  }

  Results operator()(const Contraction& contraction) {
    const Results normalized = contraction.normalize ? (*this)(*contraction.normalize) : Results();
    Column input = column(contraction.input, normalized), weights = column(contraction.weights);
    if (contraction.multiply == f8e4m3fn) {
      std::ranges::for_each(input, decode_fp8);
      std::ranges::for_each(weights, decode_fp8);
    }
    const Integers input_shape = extents(contraction.input), weight_shape = extents(contraction.weights);
    const int64_t channels = input_shape.back(), outputs = domain_.back(), rows = points_ / outputs;
    const int64_t depth = element_count(std::span(weight_shape).subspan(2));
    Column sums(points_);
    const int64_t tasks = std::clamp<int64_t>(points_ * depth >> 22, 1, rows);
    parallel_for(tasks, [&](int64_t task) {
      Column patch(depth);
      for (int64_t row = rows * task / tasks; row < rows * (task + 1) / tasks; ++row) {
        for (int64_t tap = 0; tap < depth / channels; ++tap) {
          int64_t offset = 0, stride = channels, row_left = row, tap_left = tap;
          for (int n = contraction.spatial_rank() - 1; n >= 0; --n) {
            offset += stride * (row_left % domain_[2 + n] * contraction.strides[n] +
                                tap_left % weight_shape[2 + n] * contraction.dilations[n]);
            stride *= input_shape[2 + n];
            row_left /= domain_[2 + n];
            tap_left /= weight_shape[2 + n];
          }
          std::copy_n(&input[offset + row_left * stride], channels, &patch[tap * channels]);
        }
        const Number* group = &weights[row / (rows / domain_[0]) * outputs * depth];
        for (int64_t output = 0; output < outputs; ++output) {
          sums[row * outputs + output] = dot(contraction.result_type(), patch.data(), group + output * depth, depth);
        }
      }
    });
    return {std::move(sums)};
  }

  Results operator()(const Attention& attention) {
    const Column query = column(attention.query), key = column(attention.key), value = column(attention.value);
    const int64_t queries = domain_[1], width = domain_[2], keys = extents(attention.key)[1],
                  depth = extents(attention.key)[2];
    Column scores(domain_[0] * queries * keys), sums(points_);
    for (int64_t n = 0; n < std::ssize(scores); ++n) {
      scores[n].real = static_cast<float>(
          dot(f32, &query[n / keys * depth], &key[(n / keys / queries * keys + n % keys) * depth], depth).real);
    }
    scores = column(attention.score, {&scores, 1});
    for (int64_t row = 0; row < domain_[0] * queries; ++row) {
      Number* weights = &scores[row * keys];
      normalize_row(Normalize::softmax, 0, {weights, size_t(keys)});
      if (attention.zero_undefined_rows && std::isnan(weights->real)) std::fill_n(weights, keys, Number{.real = 0});
      for (int64_t n = 0; n < width; ++n)
        sums[row * width + n] = dot(f32, weights, &value[(row / queries * width + n) * keys], keys);
    }
    return {std::move(sums)};
  }

  Results operator()(const Scan& scan) {
    Column values = column(scan.input);
    for (int64_t n = 0; n < points_; ++n) {
      if (n % domain_.back() != 0) values[n] = accumulate(scan.fold, scan.input.type(), values[n - 1], values[n]);
    }
    return {std::move(values)};
  }

  Results operator()(const Sort& sort) {
    const Column values = column(sort.input);
    const Type type = sort.input.type();
    const auto less = [&](Number left, Number right) {
      if (is_float(type) && std::isnan(right.real)) return !std::isnan(left.real);
      return compute(Op::less, boolean, type, left, right).integer != 0;
    };
    Results results(2);
    Integers order(extents(sort.input).back());
    for (const Number* row = values.data(); row < values.data() + values.size(); row += order.size()) {
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(
          order, [&](int64_t a, int64_t b) { return sort.descending ? less(row[b], row[a]) : less(row[a], row[b]); });
      for (const int64_t position : std::span(order).first(domain_.back())) {
        results[0].push_back(row[position]);
        results[1].push_back({.integer = position});
      }
    }
    return results;
  }

  Results operator()(const Custom& custom) { fail("custom kernel {} can run only on a GPU back end", custom.function); }
  Results operator()(const auto& /*no results*/) { return {}; }

  Fault fault = Fault::none;

 private:
  Integers extents(const Operand& operand) const { return evaluate(operand.shape, context_.symbols); }
  void note(Fault found) { fault = std::max(fault, found); }

  // The sums of quantized weights are folded at load, where the general way would take seconds.
  std::optional<Column> sums_of_bytes(const Reduce& reduce, int64_t folded) const {
    const std::vector<Instruction>& steps = reduce.input.formula.code;
    if (reduce.folds != std::vector{Op::add} || steps.size() != 2 || steps[0].op != Op::load ||
        size_of(steps[0].type) != 1 || steps[1].op != Op::cast || steps[1].type != i32) {
      return {};
    }
    const Array bytes =
        evaluate({reduce.input.shape, {{steps[0]}, {0}}}, steps[0].type, context_.view_of, context_.symbols);
    const auto total = [&](const auto* first) { return std::accumulate(first, first + folded, int64_t{0}); };
    Column sums;
    for (int64_t start = 0; start < bytes.size(); start += folded) {
      sums.push_back(
          {.integer = bytes.type == i8 ? total(bytes.as<int8_t>() + start) : total(bytes.as<uint8_t>() + start)});
    }
    return sums;
  }

  Column column(const Operand& operand, std::span<const Column> anchor_results = {}) {
    Column values(element_count(extents(operand)));
    note(evaluate(operand.formula, extents(operand), {context_.view_of, context_.symbols, anchor_results},
                  [&](int64_t first, int count, auto results) { std::copy_n(results[0], count, &values[first]); }));
    return values;
  }

  const FormulaContext& context_;
  Integers domain_;
  int64_t points_;
};

Array concatenate(Array whole, int axis, const std::vector<Array>& parts) {
  const int64_t rows = element_count(std::span(whole.shape).first(axis));
  std::byte* to = whole.data.get();
  for (int64_t row = 0; row < rows; ++row) {
    for (const Array& part : parts)
      to = std::copy_n(part.data.get() + row * (part.bytes() / rows), part.bytes() / rows, to);
  }
  return whole;
}

}  // namespace

void normalize_row(Normalize::Kind kind, double epsilon, std::span<Number> row) {
  const auto length = static_cast<double>(row.size());
  const bool exponential = kind == Normalize::softmax || kind == Normalize::log_softmax;
  double centre = exponential ? -INFINITY : 0, sum = 0, tops = 0;
  for (const Number x : row) {
    if (exponential) centre = std::max(centre, x.real);
    if (kind == Normalize::standardize) centre += x.real;
  }
  if (!exponential) centre /= length;
  for (Number& x : row) {
    x.real -= centre;
    // The largest elements of a softmax are counted apart, so that a sum just above 1 keeps its logarithm.
    const bool is_top = exponential && x.real == 0;
    (is_top ? tops : sum) += exponential ? std::exp(x.real) : x.real * x.real;
  }
  for (Number& x : row) {
    x.real = kind == Normalize::softmax       ? std::exp(x.real) / (sum + tops)
             : kind == Normalize::log_softmax ? x.real - std::log1p(sum + (tops - 1))
                                              : x.real / std::sqrt(sum / length + epsilon);
  }
}

Fault evaluate(const Node& node, const ViewOf& view_of, std::span<const int64_t> symbols) {
  FormulaContext context{view_of, symbols};
  AnchorEvaluator evaluator(node, context);
  Results results = std::visit(evaluator, node.anchor);
  for (const Instruction& step : node.epilogue.code) {
    if (step.op != Op::result) continue;
    const Type wide = is_float(step.type) ? f64 : i64;
    for (Number& value : results[step.source]) value = compute(Op::cast, step.type, wide, value, value);
  }
  context.anchor_results = results;
  context.in_order = node.as<Update>() != nullptr;
  return std::max(evaluator.fault, evaluate(node.epilogue, evaluate(node.domain, symbols), context));
}

Array evaluate(const Operand& operand, Type type, const ViewOf& view_of, std::span<const int64_t> symbols) {
  Array array = Array::allocate(type, evaluate(operand.shape, symbols));
  // Weights are mostly transposed views, and large enough for the general way to be felt at load.
  if (const Instruction* load = operand.formula.only_load(); load && load->guards.empty()) {
    const HostView view = view_of(load->source);
    const Expr offset = flatten(load->index, to_shape(view.shape));
    const Renesting digits = split_axes(operand.shape, {&offset, 1});
    const auto strided = as_strided(substitute(offset, digits.positions), static_cast<int>(digits.shape.size()));
    if (strided && (view.type == type || (view.type == f32 && register_type(type) == f32))) {
      const int64_t base = evaluate(strided->base, {.symbols = symbols});
      copy_strided(view.type, static_cast<std::byte*>(view.data) + base * size_of(view.type),
                   evaluate(digits.shape, symbols), evaluate(strided->strides, symbols), array);
      return array;
    }
  }
  const bool is_real = is_float(operand.type());
  throw_if(evaluate(operand.formula, array.shape, {view_of, symbols}, [&](int64_t first, int count, auto results) {
    for (int lane = 0; lane < count; ++lane) {
      const Number value = results[0][lane];
      is_real ? write_real(type, array.data.get(), first + lane, value.real)
              : write_integer(type, array.data.get(), first + lane, value.integer);
    }
  }));
  return array;
}

std::vector<Array> evaluate(const Graph& graph, const Node& node, const std::function<Array(int value)>& array_of) {
  const Integers& symbols = graph.sizes.examples();
  std::map<int, Array> arrays;
  for (const int value : node.reads()) arrays[value] = array_of(value);
  const ViewOf view_of = [&](int value) {
    return HostView{arrays[value].type, arrays[value].shape, arrays[value].data.get()};
  };
  if (const std::optional<Operand> operand = as_operand(graph, node)) {
    return {evaluate(*operand, graph.values[node.writes()[0]].type, view_of, symbols)};
  }
  std::vector<Array> written;
  for (const int value : node.writes()) {
    written.push_back(arrays[value] =
                          Array::allocate(graph.values[value].type, evaluate(graph.values[value].shape, symbols)));
  }
  if (const auto* concat = node.as<Concat>()) {
    std::vector<Array> parts;
    parts.reserve(concat->parts.size());
    for (const int part : concat->parts) parts.push_back(arrays[part]);
    return {concatenate(written[0], concat->axis, parts)};
  }
  if (const auto* update = node.as<Update>())
    std::memcpy(written[0].data.get(), arrays[update->base].data.get(), written[0].bytes());
  throw_if(evaluate(node, view_of, symbols));
  return written;
}

void throw_if(Fault fault) {
  require(fault != Fault::index_out_of_range, "an index that the model takes from its data is out of range");
  require(fault != Fault::overflow, "a value overflowed the range of the chosen precision");
}

}  // namespace marquet::core
