#pragma once

#include "backends/cpu/formula/program.hpp"
#include "backends/cpu/products/grid.hpp"

namespace marquet::core::cpu {

// The part of a contraction's input that a box of outputs needs, computed into working memory. Borders, views and
// fused arithmetic cost only this one pass through the cache, and a window never meets an edge.
class Patch {
 public:
  struct Form {
    Type type;
    int64_t point_bytes;  // At least what the channels take. The rest of their last cache line is zero.
    // The input has its channels after its batch, as an image does, and the patch then has too.
    bool is_planar = false;
  };
  Patch(const Operand& input, const Form& form, const Tiling& tiling, const Binding& binding);

  int64_t bytes() const { return bytes_; }
  // In bytes, for each of the tiling's axes.
  const Coordinates& pitches() const { return pitches_; }
  // From the window of one output to that of the next.
  const Coordinates& steps() const { return steps_; }
  const Coordinates& room() const { return room_; }
  // The first lanes of each tap of a window; and all the factors of a window, in the order of the weights.
  std::vector<Stretch> taps(int64_t lanes = 1) const;
  std::vector<Stretch> window(int64_t channels) const;
  // May reach beyond the input, where the patch is zero.
  Box inputs_of(const Box& outputs) const;

  void compute(int64_t group, const Box& outputs, Range channels, std::byte* to, Context context) const;
  void look_ahead(int64_t group, const Box& outputs, Range channels, Lookahead& lookahead, Context& context) const;

 private:
  Box clipped(Box inputs) const;
  // With all the axes of the input.
  Box whole_box(int64_t group, const Box& inputs, Range channels) const;
  Coordinates with_group_and_channels(Coordinates coordinates, int64_t group, int64_t channels) const;
  Tile tile_of(int64_t group, const Box& inputs, Range channels, Scratch& scratch) const;

  std::optional<Grid> grid_;
  std::optional<Program> program_;  // If it is no grid.
  Form form_;
  std::vector<Slide> slides_;
  Coordinates extents_{}, room_{}, pitches_{}, steps_{};
  int64_t channel_pitch_, bytes_;
};

}  // namespace marquet::core::cpu
