#include "plan/arena.hpp"

#include <algorithm>
#include <map>

namespace marquet::core {

Arena pack_arena(const Plan& plan, std::span<const int64_t> symbols, std::span<const Steps> steps) {
  std::vector<Steps> lives(plan.buffers.size(), {INT32_MAX, -1});
  for (int n = 0; n < std::ssize(plan.kernels); ++n) {
    const Steps running = steps.empty() ? Steps{n, n} : steps[n];
    for (const int buffer : plan.kernels[n].arguments)
      lives[buffer] = {std::min(lives[buffer].first, running.first), std::max(lives[buffer].last, running.last)};
  }
  std::vector<int> order;
  for (int buffer = 0; buffer < std::ssize(lives); ++buffer) {
    if (plan.buffers[buffer].role == Buffer::temporary && lives[buffer].last >= 0) order.push_back(buffer);
  }
  std::ranges::stable_sort(order, {}, [&](int buffer) { return lives[buffer].first; });

  struct Block {
    int64_t end;
    int last_step;
  };
  std::map<int64_t, Block> alive;  // By offset.
  Arena arena{Integers(plan.buffers.size(), -1)};
  for (const int buffer : order) {
    std::erase_if(alive, [&](const auto& entry) { return entry.second.last_step < lives[buffer].first; });
    const int64_t elements = evaluate(plan.buffers[buffer].elements, {.symbols = symbols});
    const int64_t bytes = (elements * static_cast<int64_t>(size_of(plan.buffers[buffer].type)) + 255) / 256 * 256;
    // The lowest gap that fits, which keeps the memory in use small and warm.
    int64_t offset = 0;
    for (const auto& [start, block] : alive) {
      if (start - offset >= bytes) break;
      offset = block.end;
    }
    alive[offset] = {offset + bytes, lives[buffer].last};
    arena.offsets[buffer] = offset;
    arena.bytes = std::max(arena.bytes, offset + bytes);
  }
  return arena;
}

}  // namespace marquet::core
