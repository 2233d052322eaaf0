// Sorts short runs of a long row, and then merges them in pairs. Each element of a merged run finds its source by a
// binary search of its own, so a round is a map.

#include <algorithm>
#include <bit>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

constexpr int64_t longest_whole_row = 1024;

// For each `length` elements of a row, the first of them in sorted order: two values of the shape [rows..., run, kept].
struct Runs {
  int64_t length;
  Shape shape;
  int values, positions;
};

class SortSplitter {
 public:
  SortSplitter(Graph& graph, const Node& node, std::vector<Node>& nodes)
      : graph_(graph),
        node_(node),
        sort_(*node.as<Sort>()),
        type_(sort_.input.type()),
        length_(sort_.input.shape.back()),
        counter_(graph.sizes.less(length_, 1 << 29) ? i32 : i64),
        nodes_(nodes) {}

  void split() {
    // A free length takes as many rounds throughout a bucket, which spans a factor of four.
    int64_t longest = longest_whole_row;
    while (graph_.sizes.less(longest, length_)) longest *= length_.is_constant() ? 2 : 4;
    Runs runs = sort_runs();
    while (2 * runs.length < longest) {
      const Runs next = add_runs(2 * runs.length);
      FormulaWriter writer;
      const auto [value, position] = merged(writer, runs, axes_of(next.shape));
      store(writer, next, value, position);
      nodes_.push_back({Map{}, next.shape, writer.finish(), node_.origins});
      runs = next;
    }
    Index point = axes_of(node_.domain);
    point.insert(point.end() - 1, 0);
    const Formula epilogue =
        rewritten(node_.epilogue, [&](FormulaWriter& writer, const Instruction& step) -> std::optional<Scalar> {
          if (step.op != Op::result) return {};
          return merged(writer, runs, point)[step.source];
        });
    nodes_.push_back({Map{}, node_.domain, epilogue, node_.origins});
  }

 private:
  Runs add_runs(int64_t length) {
    Shape shape = node_.domain;
    shape.back() = min(shape.back(), length);
    shape.insert(shape.end() - 1, ceil_div(length_, length));
    return {length, shape, graph_.add_value({type_, shape}), graph_.add_value({i64, shape})};
  }

  static void store(FormulaWriter& writer, const Runs& runs, Scalar value, Scalar position) {
    writer.store(runs.values, axes_of(runs.shape), value);
    writer.store(runs.positions, axes_of(runs.shape), position);
  }

  Runs sort_runs() {
    // Short runs cost less to sort, and merging them costs little if little is kept.
    const int64_t first_run = always_at_most(node_.domain.back(), 64) ? longest_whole_row / 4 : longest_whole_row;
    const Runs runs = add_runs(first_run);
    Shape shape = runs.shape;
    shape.back() = first_run;
    Index point = axes_of(shape);
    const Expr start = point[shape.size() - 2] * first_run, position = start + point.back();
    point.pop_back();
    point.back() = position;

    // The last run is filled with what sorts last.
    FormulaWriter loads, stores;
    const Guards inside{{position, length_}};
    const Scalar filler = is_float(type_) && !sort_.descending
                              ? loads.real(type_, std::numeric_limits<double>::quiet_NaN())
                              : loads.add(identity_of(sort_.descending ? Op::maximum : Op::minimum, type_));
    const Scalar element = select(loads.inside(inside), loads.splice(sort_.input.formula, &point, inside)[0], filler);
    store(stores, runs, stores.result(0, type_), stores.result(1, i64) + stores.position(start));
    nodes_.push_back(
        {Sort{{shape, loads.finish(element)}, sort_.descending}, runs.shape, stores.finish(), node_.origins});
    return runs;
  }

  Scalar precedes(Scalar left, Scalar right) const {
    if (sort_.descending) std::swap(left, right);
    return is_float(type_) ? equal(left, left) & !(right <= left) : left < right;
  }

  // The value and the former position at a point [rows..., pair, place] of the merged pairs of runs.
  std::array<Scalar, 2> merged(FormulaWriter& writer, const Runs& runs, const Index& point) const {
    const size_t rank = point.size() - 2;
    const Expr kept = runs.shape.back(), first = point[rank] * 2, second = min(first + 1, runs.shape[rank] - 1);
    const auto number = [&](Expr value) { return cast(writer.position(value), counter_); };
    const Scalar first_count = number(min(length_ - first * runs.length, kept));
    const Scalar second_count = number(min(length_ - (first + 1) * runs.length, kept));
    const Scalar place = number(point.back());
    const auto at = [&](Expr run, Scalar offset) {
      const Scalar held = minimum(maximum(offset, 0), number(kept - 1));
      return joined(part_of(point, 0, rank), {run, writer.bound(held, kept)});
    };
    const auto value_at = [&](const Index& index) { return writer.load(runs.values, type_, index); };
    // Whether this element of the first run lands no later than `last`.
    const auto arrives = [&](Scalar offset, Scalar last) {
      const Scalar rival = last - offset;
      const Scalar wins = (rival >= second_count) | !precedes(value_at(at(second, rival)), value_at(at(first, offset)));
      return (offset < first_count) & (rival >= 0) & wins;
    };

    Scalar taken = number(0);  // From the first run, before this place.
    const int64_t most = kept.is_constant() ? kept.constant() : runs.length;
    for (uint64_t step = std::bit_floor<uint64_t>(most); step > 0; step /= 2) {
      const auto more = static_cast<double>(step);
      taken = select(arrives(taken + (more - 1), place - 1), taken + more, taken);
    }
    const Scalar is_first = arrives(taken, place);
    const Index left = at(first, taken), right = at(second, place - taken);
    return {select(is_first, value_at(left), value_at(right)),
            select(is_first, writer.load(runs.positions, i64, left), writer.load(runs.positions, i64, right))};
  }

  Graph& graph_;
  const Node& node_;
  const Sort& sort_;
  Type type_;
  Expr length_;
  Type counter_;
  std::vector<Node>& nodes_;
};

}  // namespace

void split_sorts(Graph& graph, const Target& target) {
  if (!target.wants_short_rows) return;
  expand_nodes(graph, [&](Node& node, std::vector<Node>& nodes) {
    const auto* sort = node.as<Sort>();
    if (sort && graph.sizes.less(longest_whole_row, sort->input.shape.back())) SortSplitter(graph, node, nodes).split();
  });
}

}  // namespace marquet::core
