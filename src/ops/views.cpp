#include "ops/views.hpp"

#include <algorithm>
#include <numeric>

#include "ops/elementwise.hpp"

namespace marquet::core {

int resolve_axis(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "axis {} is outside [{}, {}], the range for rank {}", axis, -rank, rank - 1,
          rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> resolve_axes(const Integers& axes, int rank) {
  std::vector<int> resolved;
  for (const int64_t axis : axes) {
    const int position = resolve_axis(axis, rank);
    require(std::ranges::count(resolved, position) == 0, "axes {} name axis {} twice", axes, position);
    resolved.push_back(position);
  }
  return resolved;
}

Integers axis_range(int first, int last) {
  Integers axes(std::max(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Shape replaced(Shape list, int position, Expr entry) {
  list[position] = entry;
  return list;
}

Shape inserted(Shape list, int position, Expr entry) {
  list.insert(list.begin() + position, entry);
  return list;
}

Shape removed(Shape list, int position) {
  list.erase(list.begin() + position);
  return list;
}

Expr divide_evenly(Sizes& sizes, Expr size, Expr divisor, std::string_view what) {
  require(sizes.less(0, divisor), "{} cannot be divided by {}", what, divisor);
  if (const std::optional<Expr> quotient = exact_quotient(size, divisor)) return *quotient;
  require(sizes.equal(size % divisor, 0), "{} is {}, but must be a multiple of {}", what, sizes.example(size),
          sizes.example(divisor));
  return size / divisor;
}

bool is_empty(Sizes& sizes, const Shape& shape) {
  return std::ranges::any_of(shape, [&](Expr extent) { return !sizes.less(0, extent); });
}

bool is_empty(Tensor x) { return is_empty(x.sizes(), x.shape()); }

Integers example_shape(Tensor x) { return evaluate(x.shape(), x.sizes().examples()); }

void require_rank(Tensor x, int rank, std::string_view what) {
  require(x.rank() == rank, "{} must have rank {}, but has shape {}", what, rank, example_shape(x));
}

void require_rank_at_least(Tensor x, int rank, std::string_view what) {
  require(x.rank() >= rank, "{} must have rank {} or more, but has shape {}", what, rank, example_shape(x));
}

void require_shape(Tensor x, const Shape& shape, std::string_view what) {
  require(x.shape().size() == shape.size() && x.sizes().equal(x.shape(), shape),
          "{} must have shape {}, but has shape {}", what, evaluate(shape, x.sizes().examples()), example_shape(x));
}

Tensor view(Tensor x, const Shape& shape, const std::function<Index(const Index&)>& source) {
  // An index into nothing may divide by zero.
  if (is_empty(x.sizes(), shape)) return filled(x.builder(), x.type(), shape, 0);
  return x.builder().generate(x.type(), shape, [&](Point& point) { return point.at(x, source(point.index)); });
}

Tensor reshape(Tensor x, const Shape& shape) {
  if (shape == x.shape()) return x;
  Sizes& sizes = x.sizes();
  require(sizes.equal(product(shape), product(x.shape())), "shape {} cannot hold the elements of shape {}",
          evaluate(shape, sizes.examples()), example_shape(x));
  return view(x, shape, [&](const Index& index) {
    // Runs of axes with the same number of elements map on their own, which keeps the indices simple.
    Index source;
    size_t first = 0, last = 0, source_last = 0;
    while (source.size() < x.shape().size()) {
      const Shape extents = part_of(shape, first, last);
      const Shape source_extents = part_of(x.shape(), source.size(), source_last);
      const Expr count = product(extents), source_count = product(source_extents);
      const bool more = last < shape.size(), source_more = source_last < x.shape().size();
      if (!source_extents.empty() && (count == source_count || (!more && !source_more))) {
        source = joined(source, unflatten(flatten(part_of(index, first, last), extents), source_extents));
        first = last;
      } else if (more && (!source_more || sizes.example(count) < sizes.example(source_count))) {
        ++last;
      } else {
        ++source_last;
      }
    }
    return source;
  });
}

Tensor merge_axes(Tensor x, int first, int last) {
  const Shape leading = joined(part_of(x.shape(), 0, first), {product(part_of(x.shape(), first, last))});
  return reshape(x, joined(leading, part_of(x.shape(), last, x.rank())));
}

Tensor split_axis(Tensor x, int64_t axis, const Shape& extents) {
  const int position = resolve_axis(axis, x.rank());
  return reshape(x,
                 joined(joined(part_of(x.shape(), 0, position), extents), part_of(x.shape(), position + 1, x.rank())));
}

Tensor squeeze(Tensor x, const Integers& axes) {
  std::vector<int> positions = resolve_axes(axes, x.rank());
  std::ranges::sort(positions);
  Shape shape = x.shape();
  for (auto position = positions.rbegin(); position != positions.rend(); ++position) {
    require(x.sizes().equal(shape[*position], 1), "axis {} of shape {} must have extent 1 to be removed", *position,
            example_shape(x));
    shape = removed(shape, *position);
  }
  return view(x, shape, [&](Index index) {
    for (const int position : positions) index = inserted(index, position, 0);
    return index;
  });
}

Tensor unsqueeze(Tensor x, const Integers& axes) {
  std::vector<int> positions = resolve_axes(axes, x.rank() + static_cast<int>(axes.size()));
  std::ranges::sort(positions);
  Shape shape = x.shape();
  for (const int position : positions) shape = inserted(shape, position, 1);
  return reshape(x, shape);
}

Tensor along_axis(Tensor vector, int64_t axis, int rank) {
  const Expr count = product(vector.shape());
  if (count == 1) return reshape(vector, {});
  return reshape(vector, replaced(Shape(rank - resolve_axis(axis, rank), 1), 0, count));
}

Tensor transpose(Tensor x, const Integers& order) {
  require(order.size() == x.shape().size(), "the order {} must name each axis of shape {}", order, example_shape(x));
  const std::vector<int> sources = resolve_axes(order, x.rank());
  if (std::ranges::is_sorted(sources)) return x;
  Shape shape;
  for (const int source : sources) shape.push_back(x.extent(source));
  return view(x, shape, [&](const Index& index) {
    Index source(index.size());
    for (size_t axis = 0; axis < index.size(); ++axis) source[sources[axis]] = index[axis];
    return source;
  });
}

Tensor move_axis(Tensor x, int64_t from, int64_t to) {
  const int moved = resolve_axis(from, x.rank());
  Integers order = axis_range(0, x.rank());
  order.erase(order.begin() + moved);
  order.insert(order.begin() + resolve_axis(to, x.rank()), moved);
  return transpose(x, order);
}

Tensor with_axes_last(Tensor x, const Integers& axes, const std::function<Tensor(Tensor)>& work) {
  Integers order = axis_range(0, x.rank());
  for (const int axis : resolve_axes(axes, x.rank())) {
    std::erase(order, axis);
    order.push_back(axis);
  }
  Integers inverse(order.size());
  for (int axis = 0; axis < x.rank(); ++axis) inverse[order[axis]] = axis;
  return transpose(work(transpose(x, order)), inverse);
}

Shape broadcast_shapes(Sizes& sizes, const Shape& left, const Shape& right) {
  if (left.size() < right.size()) return broadcast_shapes(sizes, right, left);
  Shape shape = left;
  for (size_t axis = 0; axis < right.size(); ++axis) {
    Expr& extent = shape[axis + left.size() - right.size()];
    const Expr other = right[axis];
    if (other == 1) continue;
    if (extent != 1 && sizes.equal(extent, other)) {
      if (other.cost() < extent.cost()) extent = other;
    } else if (sizes.equal(extent, 1)) {
      extent = other;
    } else {
      require(sizes.equal(other, 1), "shapes {} and {} do not broadcast", evaluate(left, sizes.examples()),
              evaluate(right, sizes.examples()));
    }
  }
  return shape;
}

Tensor broadcast_to(Tensor x, const Shape& shape) {
  if (shape == x.shape()) return x;
  Sizes& sizes = x.sizes();
  require(x.shape().size() <= shape.size() && sizes.equal(broadcast_shapes(sizes, shape, x.shape()), shape),
          "shape {} does not broadcast to {}", example_shape(x), evaluate(shape, sizes.examples()));
  return x.builder().generate(x.type(), shape, [&](Point& point) { return point.broadcast(x); });
}

Tensor tile(Tensor x, const Shape& repeats) {
  require(repeats.size() == x.shape().size(), "shape {} needs one repeat count for each axis, but has {}",
          example_shape(x), repeats);
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(!x.sizes().less(repeats[axis], 0), "repeat counts {} must not be negative", repeats);
    shape[axis] = shape[axis] * repeats[axis];
  }
  return view(x, shape, [&](Index index) {
    for (int axis = 0; axis < x.rank(); ++axis) index[axis] = index[axis] % x.extent(axis);
    return index;
  });
}

Tensor slice(Tensor x, int64_t axis, Expr start, Expr count, int64_t step) {
  const int position = resolve_axis(axis, x.rank());
  const Expr extent = x.extent(position);
  if (start == 0 && step == 1 && count == extent) return x;
  Sizes& sizes = x.sizes();
  const auto exists = [&](Expr entry) { return !sizes.less(entry, 0) && sizes.less(entry, extent); };
  require(sizes.less(0, count) ? exists(start) && exists(start + (count - 1) * step) : sizes.equal(count, 0),
          "{} positions from {} do not fit axis {} of shape {}", sizes.example(count), sizes.example(start), position,
          example_shape(x));
  return view(x, replaced(x.shape(), position, count),
              [&](const Index& index) { return replaced(index, position, start + index[position] * step); });
}

Tensor slice_between(Tensor x, int64_t axis, Expr start, Expr end, int64_t step) {
  require(step != 0, "a slice's step must not be 0");
  Sizes& sizes = x.sizes();
  const Expr extent = x.extent(resolve_axis(axis, x.rank()));
  // Exporters write "to the end" as the largest integer, on which arithmetic would overflow.
  constexpr int64_t far = int64_t{1} << 56;
  step = std::clamp(step, -far, far);
  const auto within = [&](Expr bound, Expr low, Expr high) {
    if (bound.is_constant() && bound.constant() >= far) return high;
    if (bound.is_constant() && bound.constant() <= -far) return low;
    if (sizes.less(bound, 0)) bound = bound + extent;
    if (sizes.less(high, bound)) return high;
    return sizes.less(bound, low) ? low : bound;
  };
  if (!sizes.less(0, extent)) return x;
  const Expr first = step > 0 ? within(start, 0, extent) : within(start, 0, extent - 1);
  const Expr distance = step > 0 ? within(end, 0, extent) - first : first - within(end, -1, extent - 1);
  return slice(x, axis, first, sizes.less(0, distance) ? ceil_div(distance, std::abs(step)) : 0, step);
}

Tensor pick(Tensor x, int64_t axis, Expr position) { return squeeze(slice(x, axis, position, 1), {axis}); }

Tensor reverse(Tensor x, int64_t axis) {
  const Expr extent = x.extent(resolve_axis(axis, x.rank()));
  return slice(x, axis, extent - 1, extent, -1);
}

std::vector<Tensor> split(Tensor x, int64_t axis, const Shape& extents) {
  const Expr whole = x.extent(resolve_axis(axis, x.rank()));
  require(x.sizes().equal(std::accumulate(extents.begin(), extents.end(), Expr()), whole),
          "parts of extents {} do not add up to axis {} of shape {}", extents, axis, example_shape(x));
  std::vector<Tensor> parts;
  Expr start = 0;
  for (const Expr extent : extents) {
    parts.push_back(slice(x, axis, start, extent));
    start = start + extent;
  }
  return parts;
}

std::vector<Tensor> split_evenly(Tensor x, int64_t axis, int64_t parts) {
  const Expr each = divide_evenly(x.sizes(), x.extent(resolve_axis(axis, x.rank())), parts, "the axis to split");
  return split(x, axis, Shape(parts, each));
}

Tensor concat(const std::vector<Tensor>& parts, int64_t axis) {
  require(!parts.empty(), "there must be at least one tensor to join");
  std::vector<Tensor> kept;
  std::ranges::copy_if(parts, std::back_inserter(kept), [&](Tensor part) {
    // PyTorch starts a cache as an empty vector, whatever the rank of what is appended.
    return part.shape() != Shape{0} && part.sizes().less(0, part.extent(resolve_axis(axis, part.rank())));
  });
  if (kept.size() <= 1) return kept.empty() ? parts[0] : kept[0];
  const int position = resolve_axis(axis, kept[0].rank());
  for (const Tensor part : kept) {
    require_same_type(kept[0], part);
    require_rank(part, kept[0].rank(), "each part");
    require_shape(part, replaced(kept[0].shape(), position, part.extent(position)), "each part");
  }
  return kept[0].builder().concat(kept, position);
}

Tensor stack(const std::vector<Tensor>& parts, int64_t axis) {
  std::vector<Tensor> layers;
  layers.reserve(parts.size());
  for (const Tensor part : parts) layers.push_back(unsqueeze(part, {axis}));
  return concat(layers, axis);
}

}  // namespace marquet::core
