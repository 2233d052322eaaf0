#include "plan/arena.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace marquet::core {
namespace {

// The first and the last kernel that use a buffer.
struct Life {
  int first = INT32_MAX, last = -1;
};

// The free stretches of an arena.
class Gaps {
 public:
  // The lowest that fits, which keeps the memory in use small and warm.
  int64_t take(int64_t bytes) {
    const auto gap =
        std::ranges::find_if(starts_, [&](const auto& entry) { return entry.first - entry.second >= bytes; });
    require(gap != starts_.end(), "the intermediate tensors are too large for any memory");
    const int64_t start = std::exchange(gap->second, gap->second + bytes);
    if (gap->second == gap->first) starts_.erase(gap);
    return start;
  }

  void give_back(int64_t start, int64_t end) {
    if (start == end) return;
    if (const auto below = starts_.extract(start)) start = below.mapped();
    const auto above = starts_.upper_bound(end);
    (above != starts_.end() && above->second == end ? above->second : starts_[end]) = start;
  }

 private:
  std::map<int64_t, int64_t> starts_{{INT64_MAX, 0}};  // By end.
};

}  // namespace

Arena pack_arena(const Plan& plan, std::span<const int64_t> symbols) {
  std::vector<Life> lives(plan.buffers.size());
  for (int n = 0; n < std::ssize(plan.kernels); ++n) {
    for (const int buffer : plan.kernels[n].arguments) lives[buffer] = {std::min(lives[buffer].first, n), n};
  }
  std::vector<int> order;
  for (int buffer = 0; buffer < std::ssize(lives); ++buffer) {
    if (plan.buffers[buffer].role == Buffer::temporary && lives[buffer].last >= 0) order.push_back(buffer);
  }
  std::ranges::stable_sort(order, {}, [&](int buffer) { return lives[buffer].first; });

  Gaps gaps;
  std::multimap<int, std::pair<int64_t, int64_t>> alive;  // By last kernel: the start and the end.
  Arena arena{Integers(plan.buffers.size(), -1)};
  for (const int buffer : order) {
    for (; !alive.empty() && alive.begin()->first < lives[buffer].first; alive.erase(alive.begin())) {
      gaps.give_back(alive.begin()->second.first, alive.begin()->second.second);
    }
    const int64_t elements = evaluate(plan.buffers[buffer].elements, {.symbols = symbols});
    const int64_t bytes = (elements * static_cast<int64_t>(size_of(plan.buffers[buffer].type)) + 255) / 256 * 256;
    const int64_t offset = arena.offsets[buffer] = gaps.take(bytes);
    alive.emplace(lives[buffer].last, std::pair(offset, offset + bytes));
    arena.bytes = std::max(arena.bytes, offset + bytes);
  }
  return arena;
}

}  // namespace marquet::core
