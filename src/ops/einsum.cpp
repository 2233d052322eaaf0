#include <algorithm>
#include <cctype>

#include "ops/convert.hpp"
#include "ops/elementwise.hpp"
#include "ops/linear.hpp"
#include "ops/reductions.hpp"
#include "ops/views.hpp"

namespace marquet::core {
namespace {

// One letter for each axis. The axes of an ellipsis get the codes 1, 2, ... from the last, so that they line up.
using Labels = std::string;

struct Labelled {
  Tensor tensor;
  Labels labels;
};

constexpr std::string_view ellipsis = "...";
constexpr int most_ellipsis_axes = 32;

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels filter(const Labels& labels, const std::function<bool(char)>& wanted) {
  Labels kept;
  for (const char label : labels) {
    if (wanted(label) && !has(kept, label)) kept += label;
  }
  return kept;
}

Labels parse_labels(std::string term, int ellipsis_rank) {
  const size_t dots = term.find(ellipsis);
  if (dots != std::string::npos) term.erase(dots, ellipsis.size());
  require(std::ranges::all_of(term, [](unsigned char label) { return std::isalpha(label) != 0; }),
          "the subscripts \"{}\" must be letters, with at most one ellipsis", term);
  if (dots == std::string::npos) return term;
  for (int axis = 1; axis <= std::min(ellipsis_rank, most_ellipsis_axes); ++axis)
    term.insert(dots, 1, static_cast<char>(axis));
  return term;
}

Shape shape_of(const Labels& labels, const std::map<char, Expr>& extents) {
  Shape shape;
  for (const char label : labels) shape.push_back(extents.at(label));
  return shape;
}

// Reorders and broadcasts to `labels`. A label that the tensor repeats takes its diagonal.
Tensor arranged(const Labelled& x, const Labels& labels, const std::map<char, Expr>& extents) {
  return view(x.tensor, shape_of(labels, extents), [&](const Index& index) {
    Index source;
    for (const char label : x.labels) {
      const bool whole = x.tensor.sizes().equal(x.tensor.shape()[source.size()], extents.at(label));
      source.push_back(whole ? index[labels.find(label)] : 0);
    }
    return source;
  });
}

// Sums over the labels that `wanted` lacks, and has the others in its order.
Labelled summed(const Labelled& x, const Labels& wanted, const std::map<char, Expr>& extents) {
  const Labels kept = filter(wanted, [&](char label) { return has(x.labels, label); });
  const Labels all = kept + filter(x.labels, [&](char label) { return !has(wanted, label); });
  const Tensor terms = arranged(x, all, extents);
  if (all == kept) return {terms, kept};
  return {reduce(terms, Reduction::sum, axis_range(static_cast<int>(kept.size()), terms.rank()), false), kept};
}

// Two operands are one batched matrix product.
Labelled multiplied(Labelled left, Labelled right, const Labels& wanted, const std::map<char, Expr>& extents) {
  left = summed(left, wanted + right.labels, extents);
  right = summed(right, wanted + left.labels, extents);
  const Labels batch = filter(left.labels, [&](char label) { return has(right.labels, label) && has(wanted, label); });
  const Labels depth = filter(left.labels, [&](char label) { return !has(wanted, label); });
  const Labels rows = filter(left.labels, [&](char label) { return !has(right.labels, label); });
  const Labels columns = filter(right.labels, [&](char label) { return !has(left.labels, label); });
  const Labels labels = batch + rows + columns;
  if (depth.empty()) return {arranged(left, labels, extents) * arranged(right, labels, extents), labels};
  const auto matrices = [&](const Labelled& x, const Labels& down, const Labels& across) {
    const auto count = [&](const Labels& part) { return product(shape_of(part, extents)); };
    return reshape(arranged(x, batch + down + across, extents), {count(batch), count(down), count(across)});
  };
  const Tensor sums = matmul(matrices(left, rows, depth), matrices(right, depth, columns));
  return {reshape(convert(sums, left.tensor.type()), shape_of(labels, extents)), labels};
}

// Without an arrow, the result has the ellipsis and then the letters that occur once, in alphabetical order.
Labels implied_result(const Labels& all, int ellipsis_rank) {
  Labels letters =
      filter(all, [&](char label) { return label > most_ellipsis_axes && std::ranges::count(all, label) == 1; });
  std::ranges::sort(letters);
  return parse_labels(std::string(ellipsis) + letters, ellipsis_rank);
}

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& inputs) {
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  std::string terms = text.substr(0, arrow) + ',';
  require(std::ranges::count(terms, ',') == std::ssize(inputs), "the equation \"{}\" does not have {} operands",
          equation, inputs.size());

  std::vector<Labelled> operands;
  std::map<char, Expr> extents;
  Labels all;
  int ellipsis_rank = 0;
  for (const Tensor input : inputs) {
    require_number(input);
    require_same_type(inputs[0], input);
    const std::string term = terms.substr(0, terms.find(','));
    terms.erase(0, term.size() + 1);
    const int spare = input.rank() - static_cast<int>(parse_labels(term, 0).size());
    const Labels labels = parse_labels(term, spare);
    require(labels.size() == input.shape().size(), "the subscripts \"{}\" do not fit shape {}", term,
            example_shape(input));
    ellipsis_rank = std::max(ellipsis_rank, spare);
    for (int axis = 0; axis < input.rank(); ++axis) {
      Expr& extent = extents.try_emplace(labels[axis], 1).first->second;
      extent = broadcast_shapes(input.sizes(), {extent}, {input.extent(axis)})[0];
    }
    operands.push_back({size_of(input.type()) == 2 && is_integer(input.type()) ? convert(input, i32) : input, labels});
    all += labels;
  }
  const Labels result = arrow == std::string::npos ? implied_result(all, ellipsis_rank)
                                                   : parse_labels(text.substr(arrow + 2), ellipsis_rank);
  require(result == filter(result, [&](char label) { return has(all, label); }),
          "the result of \"{}\" may only have subscripts of the operands, once each", equation);

  Labelled total = operands[0];
  for (size_t next = 1; next < operands.size(); ++next) {
    Labels wanted = result;
    for (size_t later = next + 1; later < operands.size(); ++later) wanted += operands[later].labels;
    total = multiplied(total, operands[next], wanted, extents);
  }
  return convert(summed(total, result, extents).tensor, inputs[0].type());
}

}  // namespace marquet::core
