#pragma once

#include "plan/plan.hpp"

namespace marquet::core {

// Where the temporary buffers lie in one block of memory, each aligned to 256 bytes.
struct Arena {
  Integers offsets;  // By buffer; -1 for one that is not temporary or that no kernel uses.
  int64_t bytes = 0;
};

// The steps during which a kernel may be running. Buffers share memory only if their steps do not meet.
struct Steps {
  int first, last;
};

// Packs by lifetime. With no `steps`, kernel n runs alone at step n.
Arena pack_arena(const Plan& plan, std::span<const int64_t> symbols, std::span<const Steps> steps = {});

}  // namespace marquet::core
