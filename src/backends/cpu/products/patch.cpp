#include "backends/cpu/products/patch.hpp"

#include <cstring>

namespace marquet::core::cpu {
namespace {

Coordinates with_channels(Coordinates coordinates, int64_t value) {
  std::shift_right(coordinates.begin() + 1, coordinates.end(), 1);
  coordinates[1] = value;
  return coordinates;
}

// As [groups, points, channels].
Operand with_points_joined(const Operand& input) {
  const Shape points = part_of(input.shape, 1, input.shape.size() - 1);
  const Shape shape{input.shape.front(), product(points), input.shape.back()};
  const Index axes = axes_of(shape);
  return {shape, substitute(input.formula, joined(joined({axes[0]}, unflatten(axes[1], points)), {axes[2]}))};
}

}  // namespace

Patch::Patch(const Operand& input, const Form& form, const Tiling& tiling, const Binding& binding)
    : form_(form), slides_(tiling.slides()), channel_pitch_(static_cast<int64_t>(size_of(form.type))) {
  const int rank = static_cast<int>(slides_.size());
  grid_ = Grid::of(rank == 1 ? with_points_joined(input) : input, form.type, binding);
  if (!grid_) program_.emplace(input.formula, input.shape, binding, form.type);
  for (int axis = 0; axis < rank; ++axis) {
    extents_[axis] = slides_[axis].inputs;
    room_[axis] = slides_[axis].reach(tiling.room()[axis]);
  }
  pitches_ = pitches_of(room_, rank, form.is_planar ? channel_pitch_ : form.point_bytes);
  if (form.is_planar) {
    channel_pitch_ = pitches_[0];
    pitches_[0] *= binding(input.shape[2]);
  }
  bytes_ = pitches_[0] * room_[0];
  for (int axis = 0; axis < rank; ++axis) steps_[axis] = pitches_[axis] * slides_[axis].stride;
}

std::vector<Stretch> Patch::taps(int64_t lanes) const {
  Box taps{static_cast<int>(slides_.size())};
  Coordinates pitches{};
  for (int axis = 0; axis < taps.rank; ++axis) {
    taps.size[axis] = slides_[axis].taps;
    pitches[axis] = pitches_[axis] * slides_[axis].dilation;
  }
  Scratch scratch = Scratch::of_this_thread();
  std::vector<Stretch> stretches;
  for (const int64_t offset : std::span(taps.offsets(pitches, scratch), taps.points()))
    stretches.push_back({offset, offset + 4 * lanes});
  return stretches;
}

std::vector<Stretch> Patch::window(int64_t channels) const {
  const std::vector<Stretch> starts = taps();
  const int64_t length = form_.is_planar ? 4 : round_up(channels * channel_pitch_, 4);
  std::vector<Stretch> stretches;
  for (int64_t plane = 0; plane < (form_.is_planar ? channels : 1); ++plane) {
    for (int64_t tap = 0; tap < std::ssize(starts); ++tap) {
      if (form_.is_planar && tap % slides_.back().taps * size_of(form_.type) % 4 != 0) continue;
      const int64_t first = plane * channel_pitch_ + starts[tap].first;
      if (stretches.empty() || stretches.back().last != first) stretches.push_back({first, first});
      stretches.back().last += length;
    }
  }
  return stretches;
}

Box Patch::inputs_of(const Box& outputs) const {
  Box box{outputs.rank};
  for (int axis = 0; axis < box.rank; ++axis) {
    box.first[axis] = outputs.first[axis] * slides_[axis].stride;
    box.size[axis] = slides_[axis].reach(outputs.size[axis]);
  }
  return box;
}

Box Patch::clipped(Box inputs) const {
  for (int axis = 0; axis < inputs.rank; ++axis)
    inputs.size[axis] = std::min(inputs.size[axis], extents_[axis] - inputs.first[axis]);
  return inputs;
}

Coordinates Patch::with_group_and_channels(Coordinates coordinates, int64_t group, int64_t channels) const {
  if (form_.is_planar) {
    coordinates = with_channels(coordinates, channels);
  } else {
    coordinates[slides_.size()] = channels;
  }
  std::shift_right(coordinates.begin(), coordinates.end(), 1);
  coordinates[0] = group;
  return coordinates;
}

Box Patch::whole_box(int64_t group, const Box& inputs, Range channels) const {
  return {inputs.rank + 2, with_group_and_channels(inputs.first, group, channels.first),
          with_group_and_channels(inputs.size, 1, channels.count)};
}

Tile Patch::tile_of(int64_t group, const Box& inputs, Range channels, Scratch& scratch) const {
  if (!form_.is_planar) return {inputs.strips(group, extents_, room_, scratch), channels};
  const Box lines{inputs.rank, with_channels(inputs.first, 0), with_channels(inputs.size, channels.count)};
  return {lines.strips(group, with_channels(extents_, channels.count), with_channels(room_, channels.count), scratch),
          {inputs.first[inputs.rank - 1], inputs.size[inputs.rank - 1]}};
}

void Patch::compute(int64_t group, const Box& outputs, Range channels, std::byte* to, Context context) const {
  const Box wanted = inputs_of(outputs), box = clipped(wanted);
  const int64_t used = channels.count * channel_pitch_, pitch = form_.point_bytes;
  // Stale bits in spare lanes could be NaN, or subnormal and therefore slow.
  const bool has_spare_lanes = !form_.is_planar && used < pitch && used % 64 != 0;
  if ((!grid_ && box.size != wanted.size) || (has_spare_lanes && (pitch <= 64 || pitch % 64 != 0))) {
    std::memset(to, 0, bytes_);
  } else if (has_spare_lanes) {
    for (int64_t at = used / 64 * 64; at < bytes_; at += pitch) std::memset(to + at, 0, 64);
  }
  if (grid_)
    return grid_->copy(whole_box(group, wanted, channels), with_group_and_channels(pitches_, 0, channel_pitch_), to,
                       context);
  const Matrix matrix{to, form_.is_planar ? room_[box.rank - 1] * pitches_[box.rank - 1] : form_.point_bytes};
  const Tile tile = tile_of(group, box, channels, context.scratch);
  program_->run(tile, {&matrix, 1}, context);
}

void Patch::look_ahead(int64_t group, const Box& outputs, Range channels, Lookahead& lookahead,
                       Context& context) const {
  if (grid_) return grid_->look_ahead(whole_box(group, inputs_of(outputs), channels), lookahead, context);
  program_->look_ahead(tile_of(group, clipped(inputs_of(outputs)), channels, context.scratch), lookahead, context);
}

}  // namespace marquet::core::cpu
