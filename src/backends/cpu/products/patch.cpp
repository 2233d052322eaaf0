#include "backends/cpu/products/patch.hpp"

#include <cstring>

namespace marquet::core::cpu {
namespace {

Coordinates with_channels(Coordinates coordinates, int64_t value) {
  std::shift_right(coordinates.begin() + 1, coordinates.end(), 1);
  coordinates[1] = value;
  return coordinates;
}

}  // namespace

Patch::Patch(const Operand& input, const Form& form, const Tiling& tiling, const Binding& binding)
    : program_(input.formula, input.shape, binding, form.type),
      form_(form),
      slides_(tiling.slides()),
      channel_pitch_(static_cast<int64_t>(size_of(form.type))) {
  const int rank = static_cast<int>(slides_.size());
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
}

void Patch::compute(int64_t group, const Box& outputs, Range channels, std::byte* to, Context context) const {
  Box box{outputs.rank};
  bool has_gaps = form_.pads_with_zeros && !form_.is_planar && channels.count * channel_pitch_ < form_.point_bytes;
  for (int axis = 0; axis < box.rank; ++axis) {
    const int64_t wanted = slides_[axis].reach(outputs.size[axis]);
    box.first[axis] = outputs.first[axis] * slides_[axis].stride;
    box.size[axis] = std::min(wanted, extents_[axis] - box.first[axis]);
    has_gaps |= box.size[axis] < wanted;
  }
  if (has_gaps) std::memset(to, 0, bytes_);
  if (!form_.is_planar) {
    const Matrix matrix{to, form_.point_bytes};
    return program_.run({box.strips(group, extents_, room_, context.scratch), channels}, {&matrix, 1}, context);
  }
  const int last = box.rank - 1;
  const Box lines{box.rank, with_channels(box.first, 0), with_channels(box.size, channels.count)};
  const std::span strips = lines.strips(group, with_channels(extents_, channels.count),
                                        with_channels(room_, channels.count), context.scratch);
  const Matrix matrix{to, room_[last] * pitches_[last]};
  program_.run({strips, {box.first[last], box.size[last]}}, {&matrix, 1}, context);
}

}  // namespace marquet::core::cpu
