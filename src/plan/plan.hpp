#pragma once

#include "ir/evaluate.hpp"
#include "ir/target.hpp"

namespace marquet::core {

struct Buffer {
  enum Role : uint8_t { input, output, constant, temporary };
  Role role;
  Type type;  // A storage type.
  Expr elements;
  int port = -1;          // Which input or output.
  Array contents = {};    // Of a constant, row-major.
  bool narrowed = false;  // A store of a finite value that becomes infinite here is Fault::overflow.
  bool has_gaps =
      false;  // It has padding or spare lanes. They may hold anything, and in an output must stay as they are.
};

// A node whose loads and stores name arguments and have flat offsets. It holds nothing of the model's names, and two
// kernels that do the same work on other buffers have equal nodes.
struct Kernel {
  Node node;
  std::vector<int> arguments;  // Buffers. One buffer may be given twice, for two sub-tensors of it.
  std::vector<int> after;      // The earlier kernels whose results it reads.
  std::string copy_reason;     // Empty unless it only copies.
};

// How a value of the graph is stored, for reports.
struct Placement {
  std::string name;
  int buffer;
  Shape shape;
  Layout layout;
  bool is_sub_tensor;
};

// All that a back end sees. Kernels are in an order that can run, and no extent in one is ever 0.
struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Kernel> kernels;
  std::vector<Placement> placements;
  std::vector<std::string> origins;
  // Choose tiles by sizes.example(). A back end may add assumptions, such as a size bucket, while it compiles.
  Sizes sizes;

  const Buffer& buffer_of(const Kernel& kernel, int argument) const { return buffers[kernel.arguments[argument]]; }
  // Whether the operand reads only constants and uses no symbol, so that it can be packed once.
  bool is_constant(const Kernel& kernel, const Operand& operand) const;
  // Such an operand's elements, row-major, in `type`. Shares the buffer's memory if they already lie so.
  Array constant(const Kernel& kernel, const Operand& operand, Type type) const;
};

struct PlanOptions {
  bool optimize = true;
  Type precision = f32;  // f32 stands for the model's own types.
  std::vector<std::string> skipped_passes = {};
  // Called with each pass's name and the graph after it.
  std::function<void(std::string_view, const Graph&)> after_pass = {};
};

// Runs the passes, chooses layouts, places sub-tensors and describes the kernels.
Plan make_plan(Graph graph, const Target& target, const PlanOptions& options);

}  // namespace marquet::core
