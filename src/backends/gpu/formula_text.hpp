#pragma once

#include <map>

#include "backends/gpu/idioms.hpp"
#include "backends/gpu/indices.hpp"
#include "backends/gpu/source.hpp"

namespace marquet::core::gpu {

// Writes a formula at several points as straight-line code, in which loads come as early as they can.
class FormulaText {
 public:
  FormulaText(KernelSource& source, const Formula& formula, const Shape& shape, const Points& points,
              Registers anchor_results = {});

  // What needs no earlier kernel to have ended: the loads of constants, and the addresses of the first other loads.
  void write_early(bool awaits);
  // Those other loads, whose positions depend on no data.
  void write_first_loads();
  void write_rest();
  // Writes the rest, and assigns the results to registers that the caller has declared.
  void finish_read(const Registers& into, const AccessOptions& options);

 private:
  // Instructions that access adjacent elements, from an aligned one on, and so can be one vector.
  using Run = std::vector<int>;

  void assign_phases();
  void find_runs();
  void write_loads(int phase);
  void write_load(const Run& run);
  std::string guarded_vector(const Run& run);
  void write_store(const Run& run);
  void write_overflow_check();
  void write_value(int number);

  std::string named(std::string_view type, const std::string& text);
  std::string condition(const Guards& guards);
  std::string condition(const Run& run);
  std::string variable_offset(int number);
  std::string element(int number);
  std::string vector_at(const Run& run);
  bool is_uniform(const Run& run) const;
  bool may_read_whole(const Run& run) const;
  Type stored_type(int number) const { return source_.buffer(formula_.code[number].source).type; }

  KernelSource& source_;
  Registers anchor_results_;
  Formula formula_;  // For all the points, whose results follow each other.
  Shape shape_;
  Points points_;
  Guards own_guards_;  // Of loads: those that the formula has, as opposed to those that keep points inside the shape.
  std::vector<Run> runs_;
  std::map<int, Idiom> idioms_;
  // By instruction: when it is written, its value, and for a load, the element as it is stored.
  std::vector<int> phases_;
  std::vector<std::string> values_, loaded_;
  std::vector<bool> is_masked_;  // For a load: whether it is 0 wherever any of its guards fails.
  std::map<std::string, std::string> names_;
};

// Writes the early parts of the formulas, then AWAIT_INPUTS() if asked, then their first loads.
void start_formulas(KernelSource& source, const std::vector<FormulaText*>& formulas, bool awaits);

}  // namespace marquet::core::gpu
