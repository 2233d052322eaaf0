#pragma once

#include "backends/cpu/products/panels.hpp"

namespace marquet::core::cpu {

// Constant weights of the form (code - zero) * scale, kept as 4-bit codes.
class NibbleWeights {
 public:
  // Nothing, unless the matrix has that form, with whole zero points and parameters that change only between blocks.
  static std::optional<NibbleWeights> pack(const Operand& weights, const Factors& factors, const Loading& loading);

  Nibbles panel(const Panels& panels, int64_t number) const;

 private:
  int64_t rows() const { return form_.depth / 8 + divide_up(form_.depth, form_.block) * (form_.has_zeros ? 2 : 1); }

  Nibbles form_{};
};

}  // namespace marquet::core::cpu
