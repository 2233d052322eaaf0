#include "ops/boxes.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

namespace marquet::core {

namespace {

// Boxes in blocks that are tested without branches, which the compiler vectorises. Spare places hold empty boxes.
class BoxList {
 public:
  void add(const Box& box) {
    if (count_ % size == 0) blocks_.emplace_back();
    Block& block = blocks_.back();
    const size_t n = count_++ % size;
    block.top[n] = box.top, block.left[n] = box.left, block.bottom[n] = box.bottom, block.right[n] = box.right;
  }

  bool overlaps(Box box, float most) const {
    return std::ranges::any_of(blocks_, [=](const Block& block) {
      int count = 0;
      _Pragma("GCC unroll 1") for (size_t n = 0; n < size; ++n) {
        count += static_cast<int>(box.overlap({block.top[n], block.left[n], block.bottom[n], block.right[n]}) > most);
      }
      return count > 0;
    });
  }

 private:
  static constexpr size_t size = 16;
  struct Block {
    std::array<float, size> top, left, bottom, right;
  };
  std::vector<Block> blocks_;
  size_t count_ = 0;
};

}  // namespace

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
  std::map<int64_t, BoxList> strips;
  // A float is above the limit exactly if it is above the limit rounded down.
  const auto rounded = static_cast<float>(rules.most_overlap);
  const float most = rounded > rules.most_overlap ? std::nextafter(rounded, -HUGE_VALF) : rounded;
  Integers kept;
  for (const int64_t candidate : candidates) {
    if (std::ssize(kept) >= rules.most_kept) break;
    const Box& box = boxes[candidate];
    const int64_t strip = saturate_to(i32, std::floor(box.left / (widest * 1.01)));
    const auto holds_better = [&](const auto& entry) { return entry.second.overlaps(box, most); };
    if (std::any_of(strips.lower_bound(strip - 1), strips.upper_bound(strip + 1), holds_better)) continue;
    strips[strip].add(box);
    kept.push_back(candidate);
  }
  return kept;
}

}  // namespace marquet::core
