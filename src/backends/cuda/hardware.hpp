#pragma once

#include <cstdint>

namespace marquet::core::cuda {

// What kernels are generated for. The defaults describe an H100.
struct Hardware {
  int architecture = 90;  // Ten times the compute capability.
  int units = 132;
  int64_t shared_bytes = int64_t{227} * 1024;  // The most that one block can have.
  // Keeps a Hopper GPU to the instructions that every GPU has, so that their path can be tested on one.
  bool portable = false;

  // Warpgroup products, bulk copies and clusters.
  bool is_hopper() const { return architecture == 90 && !portable; }
  bool overlaps_launches() const { return architecture >= 90; }
};

}  // namespace marquet::core::cuda
