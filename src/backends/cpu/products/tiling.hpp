#pragma once

#include "backends/cpu/formula/tile.hpp"

namespace marquet::core::cpu {

// How a window moves along one axis of a convolution. The batch is such an axis too, with one tap.
struct Slide {
  int64_t outputs, inputs, taps = 1, stride = 1, dilation = 1;
  int64_t unit = 1;  // Outputs are computed in whole multiples of this.

  // The inputs that this many outputs need.
  int64_t reach(int64_t count) const { return (round_up(count, unit) - 1) * stride + (taps - 1) * dilation + 1; }
};

// A contraction's batch and spatial axes. One whose window is a single point has them all as one.
std::vector<Slide> slides_of(const Node& node, const Binding& binding);

constexpr int most_box_axes = 8;
using Coordinates = std::array<int64_t, most_box_axes>;

struct Box {
  int rank = 0;
  Coordinates first{}, size{};

  int64_t points() const;
  // Calls `visit` for each line along the last axis, with the sums of its place in the box times two sets of pitches.
  template <class Visit>
  void for_each_line(const Coordinates& pitches, const Coordinates& other_pitches, Visit visit) const {
    Coordinates at{};
    for (int64_t offset = 0, other = 0;;) {
      visit(offset, other);
      int axis = rank - 2;
      for (; axis >= 0 && ++at[axis] == size[axis]; at[axis--] = 0) {
        offset -= (size[axis] - 1) * pitches[axis];
        other -= (size[axis] - 1) * other_pitches[axis];
      }
      if (axis < 0) return;
      offset += pitches[axis];
      other += other_pitches[axis];
    }
  }
  // The sum of each point's place in the box times `pitches`, as a table of rows.
  const int64_t* offsets(const Coordinates& pitches, Scratch& scratch) const;
  // Its rows in a loop nest of [groups, extents...], placed in a matrix that is row-major over `room`.
  std::span<const Strip> strips(int64_t group, const Coordinates& extents, const Coordinates& room,
                                Scratch& scratch) const;
};

// The pitches of a row-major array.
Coordinates pitches_of(const Coordinates& extents, int rank, int64_t innermost = 1);

// What a tiling's time is estimated from. All of it is for one group.
struct Workload {
  int64_t groups, panels;
  double cycles;          // For one output point, in all panels.
  int64_t input_bytes;    // Of one input point.
  double input_cycles;    // To make one input point ready.
  int64_t working_bytes;  // Held for each output point.
  int64_t weight_bytes;
  int64_t fewest_points;     // With fewer in a box, the kernel waits for weights.
  bool shares_input = true;  // Among panels.
  bool keeps_panels_together = false;
};

// Cuts a contraction into tasks, each a box of output points and some panels, to suit the caches and the threads.
class Tiling {
 public:
  struct Piece {
    int64_t number;  // The same for the pieces of one box of one group.
    int64_t group;
    Box box;
    Range panels;
  };

  Tiling(std::vector<Slide> slides, const Workload& workload, const Binding& binding);

  const std::vector<Slide>& slides() const { return slides_; }
  int64_t tasks() const { return groups_ * boxes_ * panels_.parts; }
  Piece operator[](int64_t task) const;
  // The group and the first panel of a task.
  std::pair<int64_t, int64_t> first_panel(int64_t task) const {
    return {task / panels_.parts / boxes_, panels_[task % panels_.parts].first};
  }
  // The next task, if it reads other input. The same thread is likely to run it.
  std::optional<Piece> next_box(int64_t task) const;
  // The size of the largest box, in whole units.
  const Coordinates& room() const { return room_; }
  const Coordinates& extents() const { return extents_; }

 private:
  std::vector<Slide> slides_;
  std::vector<Cut> cuts_;
  Cut panels_;
  int64_t groups_, boxes_ = 1;
  bool shares_input_;
  Coordinates room_{}, extents_{};
};

}  // namespace marquet::core::cpu
