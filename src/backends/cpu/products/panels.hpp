#pragma once

#include "backends/cpu/formula/program.hpp"
#include "backends/cpu/steps/step.hpp"

namespace marquet::core::cpu {

// The form in which a product's factors are multiplied.
struct Factors {
  Multiplier multiplier = Multiplier::f32;
  Type input = f32, weights = f32;
  int64_t panel_vectors = 0;  // If it is not 0, panels are no wider.

  int64_t input_bytes() const { return static_cast<int64_t>(size_of(input)); }
  int64_t per_lane() const { return 4 / input_bytes(); }
  bool is_paired() const { return multiplier == Multiplier::f32_pairs; }
  bool on_tiles() const { return multiplier >= Multiplier::bf16_tiles; }
  ProductKernel kernel(const Kernels& kernels) const {
    if (is_paired()) return kernels.paired_product;
    return input == f32 ? kernels.product(multiplier) : kernels.narrow_product(multiplier);
  }
};

// How packed weights lie. A panel is as many columns as a product kernel takes at once. It has a row of whole vectors
// for each step of the sum, and the panels follow one another.
struct Panels {
  Panels(int64_t columns, int64_t depth, const Factors& factors, const Kernels& kernels);

  Range operator[](int64_t panel) const { return {panel * width, std::min(width, columns - panel * width)}; }
  Range columns_of(Range panels) const {
    return {panels.first * width, (*this)[panels.end() - 1].end() - panels.first * width};
  }
  int64_t pitch(int64_t panel) const { return round_up((*this)[panel].count, lanes) * 4; }
  int64_t group_bytes() const { return round_up(columns, lanes) * depth * 4; }
  int64_t offset(int64_t group, int64_t panel) const { return group * group_bytes() + panel * width * depth * 4; }

  int64_t columns, depth, lanes, count, width;
};

// Computes panels of weights.
class Packer {
 public:
  // Prepares weights of shape [groups, columns, any number of axes to sum over].
  static Operand arrange(const Operand& weights, const Factors& factors);
  Packer(const Operand& arranged, const Factors& factors, const Binding& binding);

  const Panels& panels() const { return panels_; }
  const Program& program() const { return program_; }
  void pack(int64_t group, int64_t panel, std::byte* to, Context context) const;

 private:
  const Kernels* kernels_;
  Factors factors_;
  Program program_;
  int64_t groups_;
  Panels panels_;
};

// Runs the parts of packing this many bytes while loading, on all threads.
void for_each_part(int64_t parts, int64_t bytes, const Loading& loading,
                   const std::function<void(int64_t, Context)>& pack);
// Runs `pack` for each group and panel in that way.
void for_each_panel(int64_t groups, const Panels& panels, const Loading& loading,
                    const std::function<void(int64_t group, int64_t panel, Context)>& pack);

}  // namespace marquet::core::cpu
