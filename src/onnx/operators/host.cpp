// The operators whose output sizes depend on data. They run on the host, between two compiled segments.
#include <algorithm>
#include <cmath>
#include <compare>
#include <numeric>

#include "onnx/operators/operators.hpp"
#include "ops/boxes.hpp"

namespace marquet::core::onnx {
namespace {

using Inputs = std::span<const std::optional<Array>>;

const Array& input_of(Inputs inputs, size_t number) {
  if (number >= inputs.size() || !inputs[number]) fail("input {} is missing", number);
  return *inputs[number];
}

std::optional<double> scalar_of(Inputs inputs, size_t number) {
  if (number >= inputs.size() || !inputs[number] || inputs[number]->size() == 0) return {};
  return inputs[number]->reals()[0];
}

std::optional<int64_t> attribute_of(const Node& node, std::string_view name) {
  GraphBuilder unused;
  const Call call{node, unused, {}};
  return call.has(name) ? std::optional(call.integer(name)) : std::nullopt;
}

Array vector_of(const Integers& values) { return Array::of_integers(i64, {std::ssize(values)}, values); }

// Calls `use` with a test of whether the element at a position is not zero.
template <class Use>
void with_test(const Array& x, Use use) {
  const auto typed = [&]<class T>(T) { use([all = x.as<T>()](int64_t position) { return all[position] != 0; }); };
  if (x.type == f32) return typed(float{});
  if (x.type == boolean || is_byte(x.type)) return typed(uint8_t{});
  if (x.type == i64) return typed(int64_t{});
  use([&](int64_t position) { return read_real(x.type, x.data.get(), position) != 0; });
}

Integers positions_not_zero(const Array& x) {
  Integers positions;
  with_test(x, [&](auto is_set) {
    // A block is compacted without branches, which data like this would mispredict.
    std::array<int64_t, 1024> found;
    for (int64_t position = 0, size = x.size(); position < size;) {
      int64_t* next = found.data();
      for (const int64_t end = std::min(size, position + std::ssize(found)); position < end; ++position) {
        *next = position;
        next += static_cast<int>(is_set(position));
      }
      positions.insert(positions.end(), found.data(), next);
    }
  });
  return positions;
}

// An array seen as [outer, extent, inner] around the node's axis, or flattened if it has none.
struct Slices {
  Array array;
  int axis = 0;
  int64_t outer = 1, inner = 1;

  Slices(Array x, const Node& node) : array(std::move(x)) {
    const std::optional<int64_t> chosen = attribute_of(node, "axis");
    if (!chosen) array.shape = {array.size()};
    axis = resolve_axis(chosen.value_or(0), static_cast<int>(array.shape.size()));
    outer = element_count(std::span(array.shape).first(axis));
    inner = element_count(std::span(array.shape).subspan(axis + 1));
  }

  int64_t extent() const { return array.shape[axis]; }

  Array take(const Integers& positions) const {
    Integers shape = array.shape;
    shape[axis] = std::ssize(positions);
    const Array result = Array::allocate(array.type, shape);
    const size_t bytes = inner * size_of(array.type);
    std::byte* next = result.data.get();
    for (int64_t row = 0; row < outer; ++row) {
      for (const int64_t position : positions) {
        next = std::copy_n(array.data.get() + (row * extent() + position) * bytes, bytes, next);
      }
    }
    return result;
  }

  // Lexicographic, with NaN as one value after all numbers.
  std::weak_ordering compare(int64_t left, int64_t right) const {
    for (int64_t entry = 0; entry < outer * inner; ++entry) {
      const int64_t base = entry / inner * extent() * inner + entry % inner;
      const std::weak_ordering order = compare_elements(base + left * inner, base + right * inner);
      if (std::is_neq(order)) return order;
    }
    return std::weak_ordering::equivalent;
  }

  std::weak_ordering compare_elements(int64_t left, int64_t right) const {
    if (array.type == u64) return array.as<uint64_t>()[left] <=> array.as<uint64_t>()[right];
    if (array.type == i64) return array.as<int64_t>()[left] <=> array.as<int64_t>()[right];
    const double a = read_real(array.type, array.data.get(), left), b = read_real(array.type, array.data.get(), right);
    return std::isnan(a) || std::isnan(b) ? std::isnan(a) <=> std::isnan(b) : std::weak_order(a, b);
  }
};

std::vector<Array> non_zero(const Node& /*node*/, Inputs inputs) {
  const Array& x = input_of(inputs, 0);
  Integers positions = positions_not_zero(x);
  const Array result = Array::allocate(i64, {std::ssize(x.shape), std::ssize(positions)});
  for (size_t axis = x.shape.size(); axis-- > 0;) {
    int64_t* coordinate = result.as<int64_t>() + axis * positions.size();
    // The positions rise, so most share the quotient of the one before.
    const int64_t extent = x.shape[axis];
    int64_t quotient = 0;
    for (int64_t& position : positions) {
      if (position - quotient * extent >= extent) quotient = position / extent;
      *coordinate++ = position - quotient * extent;
      position = quotient;
    }
  }
  return {result};
}

std::vector<Array> compress(const Node& node, Inputs inputs) {
  const Slices slices(input_of(inputs, 0), node);
  const Integers positions = positions_not_zero(input_of(inputs, 1));
  require(positions.empty() || positions.back() < slices.extent(), "the condition selects beyond the {} slices",
          slices.extent());
  return {slices.take(positions)};
}

std::vector<Array> unique(const Node& node, Inputs inputs) {
  const Slices slices(input_of(inputs, 0), node);
  Integers order(slices.extent());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t left, int64_t right) { return std::is_lt(slices.compare(left, right)); });
  std::vector<Integers> groups;
  for (const int64_t position : order) {
    if (groups.empty() || std::is_neq(slices.compare(groups.back()[0], position))) groups.emplace_back();
    groups.back().push_back(position);
  }
  if (attribute_of(node, "sorted") == 0) std::ranges::sort(groups);
  Integers firsts, inverse(order.size()), counts;
  for (const Integers& group : groups) {
    for (const int64_t position : group) inverse[position] = std::ssize(firsts);
    firsts.push_back(group[0]);
    counts.push_back(std::ssize(group));
  }
  return {slices.take(firsts), vector_of(firsts), vector_of(inverse), vector_of(counts)};
}

Box box_of(const float* row, bool centred) {
  if (centred) return Box::around(row[1], row[0], row[3], row[2]);
  return {std::min(row[0], row[2]), std::min(row[1], row[3]), std::max(row[0], row[2]), std::max(row[1], row[3])};
}

std::vector<Array> non_max_suppression(const Node& node, Inputs inputs) {
  const Array &boxes = input_of(inputs, 0), &scores = input_of(inputs, 1);
  require(boxes.type == f32 && scores.type == f32 && scores.shape.size() == 3 &&
              boxes.shape == Integers{scores.shape[0], scores.shape[2], 4},
          "boxes {} and scores {} must be float32 [batch, boxes, 4] and [batch, classes, boxes]", boxes.shape,
          scores.shape);
  const Suppression rules{scalar_of(inputs, 4).value_or(-HUGE_VAL), scalar_of(inputs, 3).value_or(0), INT64_MAX,
                          saturate_to(i64, scalar_of(inputs, 2).value_or(0))};
  const bool centred = attribute_of(node, "center_point_box").value_or(0) != 0;
  const int64_t classes = scores.shape[1], count = scores.shape[2];
  Integers selected;
  for (int64_t row = 0; count > 0 && row < scores.shape[0] * classes; ++row) {
    std::vector<Box> candidates;
    for (int64_t box = 0; box < count; ++box) {
      candidates.push_back(box_of(boxes.as<float>() + (row / classes * count + box) * 4, centred));
    }
    for (const int64_t kept : suppress(candidates, std::span(scores.as<float>() + row * count, count), rules)) {
      selected.insert(selected.end(), {row / classes, row % classes, kept});
    }
  }
  return {Array::of_integers(i64, {std::ssize(selected) / 3, 3}, selected)};
}

}  // namespace

void add_host_operators(OperatorTable& table) {
  table["NonZero"].on_host = non_zero;
  table["Compress"].on_host = compress;
  table["Unique"].on_host = unique;
  table["NonMaxSuppression"].on_host = non_max_suppression;
}

}  // namespace marquet::core::onnx
