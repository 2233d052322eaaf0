#include "ops/indexing.hpp"

#include <algorithm>

#include "ops/elementwise.hpp"
#include "ops/functions.hpp"
#include "ops/views.hpp"

namespace marquet::core {
namespace {

// Indices that are known to be start + the sum of steps[n] * index[n] need no table, and make the gather a view.
struct Progression {
  int64_t start;
  Integers steps;
};

std::optional<Progression> progression_of(Tensor indices, Expr extent) {
  constexpr int64_t most_worth_checking = 1 << 16;
  const Expr count = product(indices.shape());
  if (!count.is_constant() || count == 0 || count.constant() > most_worth_checking) return {};
  if (!indices.builder().is_constant(indices)) return {};
  const Array table = indices.builder().known(indices);
  const Integers entries = table.integers();
  Sizes& sizes = indices.sizes();
  const auto [least, greatest] = std::ranges::minmax(entries);
  require(least > INT32_MIN && greatest < INT32_MAX && !sizes.less(extent, -least) && sizes.less(greatest, extent),
          "indices from {} to {} do not fit an axis of extent {}", least, greatest, sizes.example(extent));
  if (least < 0 && greatest >= 0) return {};

  Progression progression{entries[0], Integers(table.shape.size())};
  size_t checked = 1;
  for (size_t axis = table.shape.size(); axis-- > 0;) {
    const size_t stride = checked;
    if (table.shape[axis] > 1) progression.steps[axis] = entries[stride] - entries[0];
    for (; checked < stride * table.shape[axis]; ++checked) {
      if (entries[checked] != entries[checked - stride] + progression.steps[axis]) return {};
    }
  }
  return progression;
}

void require_element_indices(Tensor x, Tensor indices, int axis) {
  require_integer(indices, "the indices");
  require_rank(indices, x.rank(), "the indices");
  for (int other = 0; other < x.rank(); ++other) {
    require(other == axis || !x.sizes().less(x.extent(other), indices.extent(other)),
            "indices {} are longer than data {} along axis {}", example_shape(indices), example_shape(x), other);
  }
}

// How many axes of x each tuple of indices addresses.
int tuple_length(Tensor x, Tensor indices, int64_t batch_axes) {
  require_integer(indices, "the indices");
  require(batch_axes >= 0 && batch_axes < indices.rank(), "indices {} cannot have {} batch axes",
          example_shape(indices), batch_axes);
  const int64_t length = x.sizes().fix(indices.extent(-1));
  require(length + batch_axes <= x.rank(), "indices {} address more axes than data {} has", example_shape(indices),
          example_shape(x));
  return static_cast<int>(length);
}

Index tuple_at(Point& point, Tensor indices, const Index& which, const Shape& extents) {
  Index tuple;
  for (const Expr extent : extents) {
    tuple.push_back(position_from(point.at(indices, joined(which, {std::ssize(tuple)})), extent));
  }
  return tuple;
}

// A clamped index is safe to use only if the axis has an element.
void require_source(Tensor x, const Shape& result) {
  require(!is_empty(x) || is_empty(x.sizes(), result), "data of shape {} has no element to index", example_shape(x));
}

GraphBuilder::Change change(Point& point, Tensor current, const Index& index, Scalar update,
                            std::optional<Op> combine) {
  if (!combine) return {index, update};
  const Op on_booleans = combine == Op::add || combine == Op::maximum ? Op::bit_or : Op::bit_and;
  return {index, apply(current.type() == boolean ? on_booleans : *combine, point.at(current, index), update)};
}

}  // namespace

Expr position_from(Scalar index, Expr extent) {
  const Scalar wide = cast(index, i64);
  return index.writer().bound(select(wide < 0, wide + index.writer().position(extent), wide), extent);
}

Type position_type(Sizes& sizes, Expr extent) { return sizes.less(extent, INT32_MAX) ? i32 : i64; }

Scalar as_position(Scalar value, Sizes& sizes, Expr extent) {
  return cast(clamp(value, -1, value.writer().position(extent)), position_type(sizes, extent));
}

Tensor gather(Tensor x, Tensor indices, int64_t axis) {
  require_integer(indices, "the indices");
  const int first = resolve_axis(axis, x.rank()), last = first + indices.rank();
  const Expr extent = x.extent(first);
  const Shape shape =
      joined(joined(part_of(x.shape(), 0, first), indices.shape()), part_of(x.shape(), first + 1, x.rank()));
  require_source(x, shape);
  const std::optional<Progression> progression = progression_of(indices, extent);
  return x.builder().generate(x.type(), shape, [&](Point& point) {
    Expr position;
    if (progression) {
      position = progression->start + (progression->start < 0 ? extent : 0);
      for (int inner = first; inner < last; ++inner) {
        position = position + point.index[inner] * progression->steps[inner - first];
      }
    } else {
      position = position_from(point.at(indices, part_of(point.index, first, last)), extent);
    }
    return point.at(
        x, joined(inserted(part_of(point.index, 0, first), first, position), part_of(point.index, last, shape.size())));
  });
}

Tensor gather_elements(Tensor x, Tensor indices, int64_t axis) {
  const int position = resolve_axis(axis, x.rank());
  require_element_indices(x, indices, position);
  require_source(x, indices.shape());
  return x.builder().generate(x.type(), indices.shape(), [&](Point& point) {
    return point.at(x,
                    replaced(point.index, position, position_from(point.at(indices, point.index), x.extent(position))));
  });
}

Tensor gather_nd(Tensor x, Tensor indices, int64_t batch_axes) {
  const size_t addressed = batch_axes + tuple_length(x, indices, batch_axes), choosing = indices.rank() - 1;
  require_shape(indices, joined(part_of(x.shape(), 0, batch_axes), part_of(indices.shape(), batch_axes, choosing + 1)),
                "the indices");
  const Shape shape = joined(part_of(indices.shape(), 0, choosing), part_of(x.shape(), addressed, x.rank()));
  require_source(x, shape);
  return x.builder().generate(x.type(), shape, [&](Point& point) {
    const Index tuple =
        tuple_at(point, indices, part_of(point.index, 0, choosing), part_of(x.shape(), batch_axes, addressed));
    return point.at(
        x, joined(joined(part_of(point.index, 0, batch_axes), tuple), part_of(point.index, choosing, shape.size())));
  });
}

Tensor scatter_elements(Tensor x, Tensor indices, Tensor updates, int64_t axis, std::optional<Op> combine) {
  const int position = resolve_axis(axis, x.rank()), last = x.rank() - 1;
  require_element_indices(x, indices, position);
  require_same_type(x, updates);
  require_shape(updates, indices.shape(), "the updates");
  require_source(x, updates.shape());
  if (is_empty(updates)) return x;
  // Only updates that differ along the axis can meet, so that axis goes last, where points run in order.
  const Shape domain = inserted(removed(indices.shape(), position), last, indices.extent(position));
  return x.builder().update(x, domain, [&](Point& point, Tensor current) {
    const Index source = inserted(removed(point.index, last), position, point.index[last]);
    const Index target = replaced(source, position, position_from(point.at(indices, source), x.extent(position)));
    return change(point, current, target, point.at(updates, source), combine);
  });
}

Tensor scatter_nd(Tensor x, Tensor indices, Tensor updates, std::optional<Op> combine) {
  const int addressed = tuple_length(x, indices, 0);
  const Shape choices = part_of(indices.shape(), 0, indices.rank() - 1),
              piece = part_of(x.shape(), addressed, x.rank());
  require_same_type(x, updates);
  require_shape(updates, joined(choices, piece), "the updates");
  require_source(x, updates.shape());
  if (is_empty(updates)) return x;
  return x.builder().update(x, joined(piece, {product(choices)}), [&](Point& point, Tensor current) {
    const Index which = unflatten(point.index.back(), choices), within = part_of(point.index, 0, piece.size());
    const Index target = joined(tuple_at(point, indices, which, part_of(x.shape(), 0, addressed)), within);
    return change(point, current, target, point.at(updates, joined(which, within)), combine);
  });
}

Tensor overwrite(Tensor x, Tensor updates, Tensor starts, int64_t axis, bool circular) {
  const int position = resolve_axis(axis, x.rank());
  require(position > 0, "the axis to write along must not be the batch axis");
  require_same_type(x, updates);
  require_rank(updates, x.rank(), "the updates");
  require_shape(updates, replaced(x.shape(), position, updates.extent(position)), "the updates");
  require_shape(starts, {x.extent(0)}, "the write indices");
  const Expr extent = x.extent(position);
  require(!x.sizes().less(extent, updates.extent(position)), "updates {} are longer than the cache {}",
          example_shape(updates), example_shape(x));
  if (is_empty(updates)) return x;
  // No two points meet, so the axis that runs in order is an extra one.
  return x.builder().update(x, joined(updates.shape(), {1}), [&](Point& point, Tensor /*current*/) {
    const Index index = part_of(point.index, 0, x.rank());
    Scalar place = cast(point.at(starts, {index[0]}), i64) + point.position(index[position]);
    if (circular) place = floor_modulo(place, point.position(extent));
    return GraphBuilder::Change{replaced(index, position, point.bound(place, extent)), point.at(updates, index)};
  });
}

Tensor one_hot(Tensor indices, Expr depth, int64_t axis, Tensor off, Tensor on) {
  require_number(indices);
  require(!indices.sizes().less(depth, 0), "the depth must not be negative, but is {}", depth);
  const int position = resolve_axis(axis, indices.rank() + 1);
  return indices.builder().generate(on.type(), inserted(indices.shape(), position, depth), [&](Point& point) {
    const Scalar index = cast(point.at(indices, removed(point.index, position)), i64);
    const Scalar hot = as_position(select(index < 0, index + point.position(depth), index), indices.sizes(), depth);
    return select(equal(cast(point.position(point.index[position]), hot.type()), hot), point.broadcast(on),
                  point.broadcast(off));
  });
}

Tensor reverse_sequences(Tensor x, Tensor lengths, int64_t batch_axis, int64_t time_axis) {
  const std::vector<int> axes = resolve_axes({batch_axis, time_axis}, x.rank());
  require_integer(lengths, "the lengths");
  require_shape(lengths, {x.extent(axes[0])}, "the lengths");
  return x.builder().generate(x.type(), x.shape(), [&](Point& point) {
    const Scalar length = cast(point.at(lengths, {point.index[axes[0]]}), i64);
    const Scalar step = point.position(point.index[axes[1]]);
    const Expr source = point.bound(select(step < length, length - 1 - step, step), x.extent(axes[1]));
    return point.at(x, replaced(point.index, axes[1], source));
  });
}

}  // namespace marquet::core
