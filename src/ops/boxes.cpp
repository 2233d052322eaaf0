#include "ops/boxes.hpp"

#include <algorithm>
#include <cmath>
#include <map>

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

  // Kept boxes are filed in strips wider than any box, so that only neighbouring strips can overlap. Exporters keep
  // classes apart by moving their boxes far from each other, which makes most pairs distant.
  double widest = rules.most_overlap < 0 ? HUGE_VAL : 0;
  for (const int64_t candidate : candidates) widest = std::max<double>(widest, boxes[candidate].width());
  std::map<int64_t, std::vector<Box>> strips;
  Integers kept;
  for (const int64_t candidate : candidates) {
    if (std::ssize(kept) >= rules.most_kept) break;
    const Box& box = boxes[candidate];
    const int64_t strip = saturate_to(i32, std::floor(box.left / (widest * 1.01)));
    const auto hides = [&](const Box& better) { return box.overlap(better) > rules.most_overlap; };
    const auto holds_better = [&](const auto& entry) { return std::ranges::any_of(entry.second, hides); };
    if (std::any_of(strips.lower_bound(strip - 1), strips.upper_bound(strip + 1), holds_better)) continue;
    strips[strip].push_back(box);
    kept.push_back(candidate);
  }
  return kept;
}

}  // namespace marquet::core
