#include "ops/boxes.hpp"

#include <algorithm>

namespace marquet::core {

float Box::area() const { return std::max(height(), 0.F) * std::max(width(), 0.F); }

float Box::overlap(const Box& other) const {
  const Box both{std::max(top, other.top), std::max(left, other.left), std::min(bottom, other.bottom),
                 std::min(right, other.right)};
  const float shared = both.area();
  return shared > 0 ? shared / (area() + other.area() - shared) : 0;
}

Integers suppress(std::span<const Box> boxes, std::span<const float> scores, const Suppression& rules) {
  Integers candidates;
  for (int64_t box = 0; box < std::ssize(scores); ++box) {
    if (scores[box] > rules.least_score) candidates.push_back(box);
  }
  std::ranges::stable_sort(candidates, [&](int64_t left, int64_t right) { return scores[left] > scores[right]; });
  candidates.resize(std::min(std::ssize(candidates), rules.most_candidates));

  Integers kept;
  for (const int64_t candidate : candidates) {
    if (std::ssize(kept) >= rules.most_kept) break;
    const auto hides = [&](int64_t better) { return boxes[candidate].overlap(boxes[better]) > rules.most_overlap; };
    if (std::ranges::none_of(kept, hides)) kept.push_back(candidate);
  }
  return kept;
}

}  // namespace marquet::core
