#pragma once

#include <string>

#include "base/disk_cache.hpp"

namespace marquet::core::cuda {

// Such as "NVRTC 13.0". Throws Error, saying how to install it, if NVRTC is missing.
const std::string& compiler_version();

// Machine code for a compute capability, from the disk cache or else from NVRTC. Needs no GPU.
// Throws with the compiler's messages.
std::string compile_to_cubin(const std::string& source, int architecture, const DiskCache& cache);

}  // namespace marquet::core::cuda
