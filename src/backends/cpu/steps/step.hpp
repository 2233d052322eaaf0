#pragma once

#include <functional>
#include <string>

#include "backends/cpu/context.hpp"
#include "plan/plan.hpp"

namespace marquet::core::cpu {

// A kernel at one set of sizes, cut into tasks that may run in any order and at the same time.
class Job {
 public:
  virtual ~Job() = default;
  virtual int64_t tasks() const = 0;
  virtual void run(int64_t task, Context context) const = 0;
  // What a task reads first of the packed weights. The task before it can bring them into the cache.
  virtual std::span<const std::byte> first_weights(int64_t /*task*/) const { return {}; }
};

// A kernel whose way of running is chosen, and whose weights are packed.
struct Step {
  std::string schedule;
  std::function<std::unique_ptr<Job>(const Binding&)> bind;
  std::vector<int> reads;  // The buffers that its jobs read.
  size_t kernels = 1;      // How many of the plan's it stands for.
};

// What making a step may draw on.
struct Loading {
  const Plan& plan;
  const Binding& example;
  std::byte* const* constants;  // By buffer.
  std::span<const int> users;   // By buffer: how many kernels read or write it.
  // As WeightStore::add.
  std::function<const std::byte*(int64_t bytes, const std::function<void(std::byte*)>& fill)> keep;

  bool is_constant(const Operand& operand) const;
};

// The step for the first node, and perhaps for some that follow. Their loads and stores name buffers.
Step make_step(std::span<const Node> nodes, const Loading& loading);
std::optional<Step> separable_step(std::span<const Node> nodes, const Loading& loading);
Step map_step(const Node& node, const Loading& loading);
Step update_step(const Node& node, const Loading& loading);
Step reduce_step(const Node& node, const Loading& loading);
Step normalize_step(const Node& node, const Loading& loading);
Step scan_step(const Node& node, const Loading& loading);
Step sort_step(const Node& node, const Loading& loading);
Step contraction_step(const Node& node, const Loading& loading);
Step attention_step(const Node& node, const Loading& loading);

// A step whose jobs are made from the node alone.
template <class JobType>
Step step_of(std::string schedule, const Node& node) {
  return {std::move(schedule), [node](const Binding& binding) { return std::make_unique<JobType>(node, binding); },
          node.reads()};
}

// How many tasks are worth making of light work on this many points.
int64_t tasks_for(int64_t points, const Binding& binding);

// The same node, with its anchor working on values of the types that `wide` gives.
Node widened(Node node, const std::function<Type(Type)>& wide);
// The type of eight bytes that holds every value of a register type.
Type cell_type(Type type);

// The same tensor, whose axis n is the old axis order[n].
Operand reordered(const Operand& operand, const std::vector<int>& order);
Operand with_axis_moved(const Operand& operand, int from, int to);
Operand with_last_axes_joined(const Operand& operand, size_t count);
// The step, in elements, of the largest tensor that a formula loads as an axis counts up.
int64_t load_step(const Formula& formula, int axis, const Loading& loading);

}  // namespace marquet::core::cpu
