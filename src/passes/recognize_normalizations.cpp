// Layer norm, RMS norm, softmax and its logarithm, written as reductions and arithmetic. A statistic counts only if it
// folds the very elements that it is then applied to, so another axis, tensor or divisor is left as it was written.

#include <algorithm>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"
#include "passes/tracer.hpp"

namespace marquet::core {
namespace {

// The map's result is the normalised input, times the gain, plus the bias.
struct Found {
  Normalize::Kind kind;
  Scalar input;
  double epsilon = 0;
  std::optional<Scalar> gain = {}, bias = {};
};

class Matcher : public Tracer {
 public:
  Matcher(const Graph& graph, const std::vector<int>& writers, const Shape& domain)
      : Tracer(graph, writers), domain_(domain) {}

  std::optional<Found> match(Scalar result) {
    if (const auto quotient = arguments(result, Op::divide)) {
      const std::optional<Found> found = softmax(quotient->first, quotient->second);
      return found ? found : over_deviation(quotient->first, quotient->second);
    }
    for (const auto& [left, right] : either_order(result, Op::multiply)) {
      if (const std::optional<Found> found = scaled(left, right)) return found;
    }
    if (const auto difference = arguments(result, Op::subtract))
      return log_softmax(difference->first, difference->second);
    return distributed(result);
  }

  // Of the latest match: the axes of the domain that make a row.
  std::vector<int> row_axes;

 private:
  std::vector<std::pair<Scalar, Scalar>> either_order(Scalar value, Op op) {
    const auto pair = arguments(value, op);
    if (!pair) return {};
    return {*pair, {pair->second, pair->first}};
  }

  // The term at this point, if `value` folds terms over all the axes along which it does not change.
  std::optional<Scalar> folded(Scalar value, Op fold) {
    value = origin(value);
    const Node* node = producer(value);
    const Reduce* reduce = node ? node->as<Reduce>() : nullptr;
    if (!reduce || reduce->folds != std::vector{fold} || node->epilogue.code.size() != 2 ||
        node->epilogue.code[0].op != Op::result || node->epilogue.code[1].index != axes_of(node->domain)) {
      return {};
    }
    Index point = (*this)[value].index;
    if (std::ranges::any_of(point, &Expr::uses_data)) return {};
    std::vector<int> axes;
    for (int axis = 0; axis < std::ssize(domain_); ++axis) {
      const auto moves = [&](Expr position) { return position.uses_axis(axis); };
      if (domain_[axis] != 1 && std::ranges::none_of(point, moves)) axes.push_back(axis);
    }
    size_t next = 0;
    for (const Expr extent : part_of(reduce->input.shape, point.size(), reduce->input.shape.size())) {
      if (extent != 1 && (next == axes.size() || domain_[axes[next]] != extent)) return {};
      point.push_back(extent == 1 ? 0 : Expr::axis(axes[next++], extent));
    }
    if (axes.empty() || next != axes.size() || (!row_axes.empty() && row_axes != axes)) return {};
    row_axes = axes;
    return splice(reduce->input.formula, &point)[0];
  }

  Expr row_length() const {
    Expr length = 1;
    for (const int axis : row_axes) length = length * domain_[axis];
    return length;
  }

  bool is_row_length(Scalar value) {
    if (row_length().is_constant()) return number(value) == static_cast<double>(row_length().constant());
    const auto converted = arguments(value, Op::cast);
    return converted && same(converted->first, position(row_length()));
  }

  std::optional<Scalar> averaged(Scalar value) {
    if (const auto quotient = arguments(value, Op::divide)) {
      const std::optional<Scalar> term = folded(quotient->first, Op::add);
      return term && is_row_length(quotient->second) ? term : std::nullopt;
    }
    for (const auto& [sum, factor] : either_order(value, Op::multiply)) {
      const std::optional<Scalar> term = number(factor) ? folded(sum, Op::add) : std::nullopt;
      if (!term || !row_length().is_constant()) continue;
      if (same(factor, real(factor.type(), 1 / static_cast<double>(row_length().constant())))) return term;
    }
    return {};
  }

  bool is_mean(Scalar value, Scalar of) {
    const std::optional<Scalar> term = averaged(value);
    return term && same(*term, of);
  }

  std::optional<Scalar> squared(std::optional<Scalar> value) {
    const auto factors = value ? arguments(*value, Op::multiply) : std::nullopt;
    return factors && same(factors->first, factors->second) ? std::optional(factors->first) : std::nullopt;
  }

  bool is_mean_square(Scalar value, Scalar of) {
    const std::optional<Scalar> root = squared(averaged(value));
    return root && same(*root, of);
  }

  // The mean square less the square of the mean, which some exporters then keep from falling below 0.
  bool is_one_pass_variance(Scalar value, Scalar of) {
    for (const auto& [inner, floor] : either_order(value, Op::maximum)) {
      if (number(floor) == 0) value = inner;
    }
    const auto difference = arguments(value, Op::subtract);
    const std::optional<Scalar> mean = difference ? squared(difference->second) : std::nullopt;
    return mean && is_mean(*mean, of) && is_mean_square(difference->first, of);
  }

  std::optional<Found> over_deviation(Scalar numerator, Scalar deviation) {
    const auto root = arguments(deviation, Op::sqrt);
    if (!root) return {};
    Scalar spread = root->first;
    double epsilon = 0;
    for (const auto& [left, right] : either_order(spread, Op::add)) {
      if (number(right) >= 0) std::tie(spread, epsilon) = std::pair(left, *number(right));
    }
    const auto centred = arguments(numerator, Op::subtract);
    if (centred && is_mean(centred->second, centred->first) &&
        (is_mean_square(spread, numerator) || is_one_pass_variance(spread, centred->first))) {
      return Found{Normalize::standardize, centred->first, epsilon};
    }
    if (!is_mean_square(spread, numerator)) return {};
    return Found{Normalize::root_mean_square, numerator, epsilon};
  }

  std::optional<Found> over_inverse(Scalar numerator, Scalar inverse) {
    const auto quotient = arguments(inverse, Op::divide);
    return quotient && number(quotient->first) == 1 ? over_deviation(numerator, quotient->second) : std::nullopt;
  }

  // The factor is the inverse deviation, alone or times a gain.
  std::optional<Found> scaled(Scalar numerator, Scalar factor) {
    for (const auto& [inverse, gain] : either_order(factor, Op::multiply)) {
      if (std::optional<Found> found = over_inverse(numerator, inverse)) {
        found->gain = gain;
        return found;
      }
    }
    return over_inverse(numerator, factor);
  }

  // x * factor + (bias - mean * factor), as TensorFlow has it.
  std::optional<Found> distributed(Scalar result) {
    for (const auto& [product, offset] : either_order(result, Op::add)) {
      const auto difference = arguments(offset, Op::subtract);
      if (!difference) continue;
      for (const auto& [x, factor] : either_order(product, Op::multiply)) {
        for (const auto& [mean, other] : either_order(difference->second, Op::multiply)) {
          std::optional<Found> found = same(factor, other) ? scaled(x - mean, factor) : std::nullopt;
          if (!found || found->kind != Normalize::standardize) continue;
          found->bias = difference->first;
          return found;
        }
      }
    }
    return {};
  }

  std::optional<Found> softmax(Scalar numerator, Scalar sum) {
    const auto power = arguments(numerator, Op::exp);
    const auto shifted = power ? arguments(power->first, Op::subtract) : std::nullopt;
    if (!shifted) return {};
    const std::optional<Scalar> term = folded(sum, Op::add), candidate = folded(shifted->second, Op::maximum);
    if (!term || !candidate || !same(*term, numerator) || !same(*candidate, shifted->first)) return {};
    return Found{Normalize::softmax, shifted->first};
  }

  std::optional<Found> log_softmax(Scalar shifted, Scalar logarithm) {
    const auto sum = arguments(logarithm, Op::log);
    const std::optional<Scalar> term = sum ? folded(sum->first, Op::add) : std::nullopt;
    const auto power = term ? arguments(*term, Op::exp) : std::nullopt;
    const std::optional<Found> found = power && same(power->first, shifted) ? softmax(*term, sum->first) : std::nullopt;
    return found ? std::optional(Found{Normalize::log_softmax, found->input}) : std::nullopt;
  }

  const Shape& domain_;
};

}  // namespace

void recognize_normalizations(Graph& graph, const Target& /*target*/) {
  const std::vector<int> writers = graph.writers();
  // Last first, so that each node is matched against its inputs as they were written.
  for (size_t position = graph.nodes.size(); position-- > 0;) {
    Node& node = graph.nodes[position];
    const std::optional<Operand> map = as_operand(graph, node);
    if (!map || !is_float(map->type()) || map->formula.arithmetic() == 0) continue;
    Matcher matcher(graph, writers, node.domain);
    const std::optional<Found> found = matcher.match(matcher.splice(map->formula, nullptr)[0]);
    if (!found) continue;

    Scalar result = matcher.result(0, map->type());
    if (found->gain) result = result * *found->gain;
    if (found->bias) result = result + *found->bias;
    const Formula input = matcher.finish(found->input);
    matcher.store(node.writes()[0], axes_of(node.domain), result);

    // The anchor wants the axes of a row last.
    Shape domain;
    Index point(node.domain.size());
    for (const bool in_row : {false, true}) {
      for (int axis = 0; axis < std::ssize(point); ++axis) {
        if ((std::ranges::count(matcher.row_axes, axis) > 0) != in_row) continue;
        point[axis] = Expr::axis(static_cast<int>(domain.size()), node.domain[axis]);
        domain.push_back(node.domain[axis]);
      }
    }
    const Normalize anchor{
        {domain, substitute(input, point)}, found->kind, static_cast<int>(matcher.row_axes.size()), found->epsilon};
    Node replacement{anchor, domain, substitute(matcher.finish(), point)};
    replacement.origins = matcher.origins_replaced(node, replacement);
    node = std::move(replacement);
  }
}

}  // namespace marquet::core
