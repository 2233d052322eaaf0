#pragma once

#include <string>

#include "backends/cpu/simd/kernels.hpp"

namespace marquet::core::cpu {

// The processor, as far as the choice of kernels and tiles depends on it.
struct Machine {
  std::string name, level;
  Kernels kernels{};
  bool has_byte_dot = false, has_bf16_dot = false, has_amx = false;
  bool has_spare_adders = false;    // Whether additions of whole vectors take nothing from its multipliers.
  bool byte_dot_is_signed = false;  // In its input. Weights are always signed.
  int64_t level1_bytes = 0, level2_bytes = 0;

  // Uses no more than the level that MARQUET_CPU_LEVEL names, if it is set.
  static Machine detect();
};

}  // namespace marquet::core::cpu
