#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/simd/kernels.hpp"
#include "ir/formula.hpp"

namespace marquet::core::cpu {

// Translates instructions into the steps of a chain. Integers narrower than a lane are held extended.
class ChainWriter {
 public:
  // Whether a chain can compute the instruction, given its arguments.
  static bool can_compute(const Formula& formula, const Instruction& instruction);
  static ChainStep::Fetch fetch_of(Type storage);

  // `uses` counts, for each instruction, the times that the chain reads it.
  ChainWriter(const Formula& formula, std::vector<int> uses);

  // Each of these is for one instruction, in the formula's order.
  void define(int number, ChainStep::Fetch fetch, uint32_t operand) { sources_[number] = {fetch, operand}; }
  void compute(int number);
  void look_up(int number, uint32_t operand);
  void store(int value, Type storage, uint32_t operand);

  std::vector<ChainStep> steps;
  uint32_t slots = 1;

 private:
  using Action = ChainStep::Action;
  struct Source {
    ChainStep::Fetch fetch = ChainStep::none;
    uint32_t operand = 0;
  };

  void hold(int value, bool will_change = true);
  void save_if_needed();
  void act(Action action) { steps.push_back({ChainStep::none, action, 0}); }
  void act(Action action, int value);
  template <class T>
  void act_with(Action action, T constant);
  void wrap(Type type);
  void convert(Type to, Type from);
  void compute_unary(const Instruction& instruction);
  bool merge_swish(int gate, int value);
  void compute_binary(const Instruction& instruction);

  const Formula& formula_;
  std::vector<int> uses_;
  std::vector<Source> sources_;
  int held_ = -1;
};

// The same chain in fewer and quicker steps.
std::vector<ChainStep> shortened(std::span<const ChainStep> steps);

}  // namespace marquet::core::cpu
