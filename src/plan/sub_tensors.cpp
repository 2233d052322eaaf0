#include "plan/sub_tensors.hpp"

#include <algorithm>

#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

class Placer {
 public:
  Placer(Graph& graph, bool share)
      : graph_(graph), share_(share), writers_(graph.writers()), readers_(graph.readers()) {
    for (int value = 0; value < std::ssize(graph.values); ++value) add_home(value);
  }

  // Goes backwards, so that a whole has found its own place before its parts look for theirs.
  SubTensors run() {
    for (size_t n = graph_.nodes.size(); n-- > 0;) {
      Node node = graph_.nodes[n];
      copies_.clear();
      skip_final_copy(node);
      if (auto* concat = node.as<Concat>()) place_parts(*concat);
      if (auto* update = node.as<Update>()) place_base(node, *update);
      for (Node& copy : copies_) copy.origins = node.origins;
      reversed_.push_back(std::move(node));
      std::ranges::move(copies_, std::back_inserter(reversed_));
    }
    graph_.nodes.assign(std::make_move_iterator(reversed_.rbegin()), std::make_move_iterator(reversed_.rend()));
    return std::move(result_);
  }

 private:
  void add_home(int value) {
    result_.roots.push_back(value);
    result_.origins.emplace_back(graph_.values[value].shape.size());
  }

  // Empty if the value is free to move.
  std::string obstacle(int value) const {
    if (!share_) return "optimisation is off";
    if (graph_.values[value].constant) return "it is a constant";
    if (writers_[value] < 0) return "it is an input";
    if (graph_.values[value].arrangement) return "it has a format of its own";
    return result_.roots[value] != value ? "it already lies in another tensor" : "";
  }

  // Puts `value`, or else a copy of it, in `parent`. Returns the one that lies there.
  int place(int value, int parent, const Index& origin, const std::string& why_not) {
    if (!why_not.empty()) {
      const int copy = graph_.add_value({graph_.values[value].type, graph_.values[value].shape});
      add_home(copy);
      copies_.push_back(copy_node(graph_, value, copy));
      result_.copy_reasons[copy] = why_not;
      value = copy;
    }
    result_.roots[value] = result_.roots[parent];
    for (size_t axis = 0; axis < origin.size(); ++axis)
      result_.origins[value][axis] = result_.origins[parent][axis] + origin[axis];
    return value;
  }

  // Concats and updates have no epilogue to take in the copy to an output, so they are built there instead.
  void skip_final_copy(Node& node) {
    const std::optional<Operand> operand = as_operand(graph_, node);
    const int from = operand ? identical_value(graph_, *operand) : -1;
    if (from < 0 || !obstacle(from).empty() || graph_.values[from].type != graph_.values[node.writes()[0]].type) return;
    // A copy that an update will overwrite is there to keep the original whole.
    const auto overwrites = [&](int reader) {
      const auto* update = graph_.nodes[reader].as<Update>();
      return update != nullptr && update->base == node.writes()[0];
    };
    if (std::ranges::any_of(readers_[node.writes()[0]], overwrites)) return;
    const Node& writer = graph_.nodes[writers_[from]];
    if (writer.as<Concat>() || writer.as<Update>())
      node = {Concat{{from}, -1, node.writes()[0]}, node.domain, {}, node.origins};
  }

  std::vector<Index> part_origins(const Concat& concat) const {
    std::vector<Index> origins;
    Index origin(graph_.values[concat.whole].shape.size());
    for (const int part : concat.parts) {
      origins.push_back(origin);
      if (concat.axis >= 0) origin[concat.axis] = origin[concat.axis] + graph_.values[part].shape[concat.axis];
    }
    return origins;
  }

  // Whether a larger concat has already put the parts side by side, as in a densely connected block.
  bool are_adjacent(const Concat& concat, const std::vector<Index>& origins) const {
    const int first = concat.parts[0];
    for (size_t n = 0; n < origins.size(); ++n) {
      const int part = concat.parts[n];
      if (result_.roots[part] == part || result_.roots[part] != result_.roots[first]) return false;
      for (size_t axis = 0; axis < origins[n].size(); ++axis) {
        if (result_.origins[part][axis] != result_.origins[first][axis] + origins[n][axis]) return false;
      }
    }
    return true;
  }

  // Whether the first part is an input that an output grows from, in the same memory.
  bool is_there_already(const Concat& concat) const {
    return graph_.values[result_.roots[concat.whole]].grows_from == concat.parts[0] &&
           std::ranges::all_of(result_.origins[concat.whole], [](Expr position) { return position == 0; });
  }

  void place_parts(Concat& concat) {
    const std::vector<Index> origins = part_origins(concat);
    if (obstacle(concat.whole).empty() && are_adjacent(concat, origins)) {
      place(concat.whole, concat.parts[0], origins[0], "");
      return;
    }
    for (size_t n = 0; n < origins.size(); ++n) {
      const std::string why_not = n == 0 && is_there_already(concat) ? "" : obstacle(concat.parts[n]);
      concat.parts[n] = place(concat.parts[n], concat.whole, origins[n],
                              why_not.empty() ? "" : "a part of a concat cannot be written in place: " + why_not);
    }
  }

  void place_base(const Node& node, Update& update) {
    std::string why_not = obstacle(update.base);
    const auto loads_base = [&](const Instruction& step) { return step.op == Op::load && step.source == update.base; };
    // The parts of a concat may have readers of their own.
    if (why_not.empty() && (readers_[update.base].size() > 1 || graph_.nodes[writers_[update.base]].as<Concat>() ||
                            std::ranges::any_of(node.epilogue.code, loads_base))) {
      why_not = "it is still needed";
    }
    const Index origin(graph_.values[update.base].shape.size());
    update.base = place(update.base, node.writes()[0], origin,
                        why_not.empty() ? "" : "a tensor cannot be updated in place: " + why_not);
  }

  Graph& graph_;
  bool share_;
  std::vector<int> writers_;
  std::vector<std::vector<int>> readers_;
  std::vector<Node> reversed_, copies_;
  SubTensors result_;
};

}  // namespace

SubTensors place_sub_tensors(Graph& graph, bool share) { return Placer(graph, share).run(); }

}  // namespace marquet::core
