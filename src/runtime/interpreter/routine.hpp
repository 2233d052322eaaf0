#pragma once

#include <unordered_map>

#include "onnx/call.hpp"
#include "runtime/interpreter/segment.hpp"

namespace marquet::core::interpreter {

// One name of the model. Names of subgraphs have slots of their own, so scopes need no thought while running.
struct Slot {
  std::string name;
  Content initial = {};  // An initializer.
  bool is_input = false;
  int output = -1;  // Which of the model's outputs it is.
  Arrangement arrangement = {};
  int kept_output = -1;  // Of an input: which of the model's outputs is its next value.
  int kept_input = -1;   // Of such an output: the input's slot.
};

struct Routine;

// A node with its names resolved. A slot of -1 is an input left out, or an output that nothing reads.
struct Step {
  const onnx::Node* node;
  const onnx::Operator* op;  // Null for control flow.
  std::vector<int> inputs = {}, outputs = {};
  std::vector<Routine> bodies;  // For If: then, else. For a recurrent operator: one block.
  std::vector<int> reads = {};  // The inputs, and what the bodies take from outside.
  std::vector<int> dying = {};  // The routine's own slots that no later step reads.
  bool runs_on_host = false;    // It can never be part of a segment.
};

// A graph made ready to run: without dead nodes, and in the order that needs the fewest segments.
struct Routine {
  const onnx::Graph* graph = nullptr;
  std::shared_ptr<const onnx::Graph> own_graph = {};  // Keeps `graph` alive if it is not part of the model.
  std::vector<Step> steps = {};
  std::vector<int> inputs = {}, outputs = {};
  std::vector<int> outer = {};  // The slots of enclosing graphs that it reads.
  // For each step, the segments that start there.
  std::unique_ptr<SegmentCache[]> caches = {};
};

// Adds the graph's names to `slots`. The result points into `graph`. Throws if a name is undefined or defined twice.
Routine prepare(const onnx::Graph& graph, std::vector<Slot>& slots);

// What the names of a model stand for at one moment of a run.
class Environment {
 public:
  explicit Environment(const std::vector<Slot>& slots) : slots_(slots) {}

  const Content& operator[](int slot) const;
  void set(int slot, Content content);
  Content take(int slot);
  void erase(int slot) { contents_.erase(slot); }
  void clear() { contents_.clear(); }
  int64_t bytes() const;

 private:
  const std::vector<Slot>& slots_;
  std::unordered_map<int, Content> contents_;
};

}  // namespace marquet::core::interpreter
