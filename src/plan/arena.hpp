#pragma once

#include "plan/plan.hpp"

namespace marquet::core {

// Where the temporary buffers lie in one block of memory, each aligned to 256 bytes.
struct Arena {
  Integers offsets;  // By buffer; -1 for one that is not temporary or that no kernel uses.
  int64_t bytes = 0;
};

// Buffers share memory only if the last kernel that uses one comes before the first that uses the other.
Arena pack_arena(const Plan& plan, std::span<const int64_t> symbols);

}  // namespace marquet::core
