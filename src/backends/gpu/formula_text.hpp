#pragma once

#include <map>

#include "backends/gpu/indices.hpp"
#include "backends/gpu/source.hpp"

namespace marquet::core::gpu {

// Writes a formula at several points as straight-line code, in which loads come as early as they can.
class FormulaText {
 public:
  FormulaText(KernelSource& source, const Formula& formula, const Shape& shape, const Points& points,
              Registers anchor_results);

  // Those whose positions depend on no data.
  void write_first_loads(bool awaits);
  void write_rest();
  void assign_results(const Registers& into, const std::vector<std::string>& outside);

 private:
  // Instructions that access adjacent elements, from an aligned one on, and so can be one vector.
  using Run = std::vector<int>;

  void assign_phases();
  void find_runs();
  void write_loads(int phase);
  void write_load(const Run& run);
  void write_store(const Run& run);
  void write_value(int number);

  std::string named(std::string_view type, const std::string& text);
  std::string condition(const Guards& guards);
  std::string condition(const Run& run);
  std::string element(int number);
  std::string vector_at(const Run& run);
  bool is_uniform(const Run& run) const;
  Type stored_type(int number) const { return source_.buffer(formula_.code[number].source).type; }

  KernelSource& source_;
  Registers anchor_results_;
  Formula formula_;              // For all the points, whose results follow each other.
  std::vector<Guards> in_shape_;  // By point.
  std::vector<Run> runs_;
  // By instruction: when it is written, its value, and for a load, the element as it is stored.
  std::vector<int> phases_;
  std::vector<std::string> values_, loaded_;
  std::map<std::string, std::string> names_;
};

}  // namespace marquet::core::gpu
