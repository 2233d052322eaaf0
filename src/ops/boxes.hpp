#pragma once

#include <span>

#include "base/array.hpp"

// Non-maximum suppression, which runs on the host because each choice depends on those before it.
namespace marquet::core {

struct Box {
  float top, left, bottom, right;

  static Box around(float y, float x, float height, float width) {
    return {y - height / 2, x - width / 2, y + height / 2, x + width / 2};
  }
  float height() const { return bottom - top; }
  float width() const { return right - left; }
  float y() const { return (top + bottom) / 2; }
  float x() const { return (left + right) / 2; }
  float area() const;
  // Intersection over union.
  float overlap(const Box& other) const;
};

struct Suppression {
  double least_score;  // A box must score above it.
  double most_overlap;
  int64_t most_candidates = INT64_MAX, most_kept = INT64_MAX;
};
// The positions of the boxes that no better one overlaps too much, best first. Of equal scores the earlier is better.
Integers suppress(std::span<const Box> boxes, std::span<const float> scores, const Suppression& rules);

}  // namespace marquet::core
