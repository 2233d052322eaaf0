#pragma once

#include "backends/cpu/formula/program.hpp"
#include "backends/cpu/products/tiling.hpp"

namespace marquet::core::cpu {

// The part of a contraction's input that a box of outputs needs, computed into working memory. Borders, views and
// fused arithmetic cost only this one pass through the cache, and a window never meets an edge.
class Patch {
 public:
  struct Form {
    Type type;
    int64_t point_bytes;  // At least what the channels take. The rest is zero.
    // The input has its channels after its batch, as an image does, and the patch then has too.
    bool is_planar = false;
    bool pads_with_zeros = true;
  };
  Patch(const Operand& input, const Form& form, const Tiling& tiling, const Binding& binding);

  int64_t bytes() const { return bytes_; }
  // In bytes, for each of the tiling's axes.
  const Coordinates& pitches() const { return pitches_; }
  int64_t channel_pitch() const { return channel_pitch_; }

  void compute(int64_t group, const Box& outputs, Range channels, std::byte* to, Context context) const;

 private:
  Program program_;
  Form form_;
  std::vector<Slide> slides_;
  Coordinates extents_{}, room_{}, pitches_{};
  int64_t channel_pitch_, bytes_;
};

}  // namespace marquet::core::cpu
