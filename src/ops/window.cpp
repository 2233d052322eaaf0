#include "ops/window.hpp"

#include <algorithm>

#include "ops/views.hpp"

namespace marquet::core {

Window completed(Window window, Tensor x) {
  require_rank_at_least(x, 3, "the input");
  const size_t rank = x.rank() - 2;
  const auto complete = [&](auto& list, int otherwise, std::string_view name) {
    if (list.empty() && name != "kernel") list.assign(rank, otherwise);
    require(list.size() == rank, "{} is {}, but input {} needs {} entries", name, list, example_shape(x), rank);
  };
  const auto complete_positive = [&](Integers& list, std::string_view name) {
    complete(list, 1, name);
    require(std::ranges::all_of(list, [](int64_t entry) { return entry > 0 && entry <= INT32_MAX; }),
            "{} is {}, but each entry must be from 1 to {}", name, list, INT32_MAX);
  };
  complete_positive(window.kernel, "kernel");
  complete_positive(window.strides, "strides");
  complete_positive(window.dilations, "dilations");
  complete(window.before, 0, "the leading padding");
  complete(window.after, 0, "the trailing padding");
  return window;
}

Shape window_positions(const Window& window, Tensor x) {
  Sizes& sizes = x.sizes();
  Shape positions;
  for (int axis = 0; axis + 2 < x.rank(); ++axis) {
    const int64_t stride = window.strides[axis];
    const Expr leading = x.extent(axis + 2) + window.before[axis];
    const Expr room = leading + window.after[axis] - window.span(axis) + (window.ceil_mode ? stride - 1 : 0);
    require(!sizes.less(room, 0), "a window that spans {} does not fit axis {} of input {} with its padding",
            window.span(axis), axis + 2, example_shape(x));
    const Expr last = room / stride;
    positions.push_back(window.ceil_mode && !sizes.less(last * stride, leading) ? last : last + 1);
  }
  return positions;
}

Index window_source(const Window& window, const Index& position, const Index& tap) {
  Index source;
  for (size_t axis = 0; axis < position.size(); ++axis) {
    source.push_back(position[axis] * window.strides[axis] + tap[axis] * window.dilations[axis] - window.before[axis]);
  }
  return source;
}

Window with_kernel_of(Window window, Tensor weights) {
  window.kernel.clear();
  for (int axis = 2; axis < weights.rank(); ++axis) window.kernel.push_back(weights.sizes().fix(weights.extent(axis)));
  return window;
}

}  // namespace marquet::core
