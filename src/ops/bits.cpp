#include "ops/bits.hpp"

#include <numeric>

#include "ops/elementwise.hpp"
#include "ops/views.hpp"

namespace marquet::core {

Tensor regroup_bits(Tensor x, int from, int to, Expr count, Type type) {
  require_integer(x, "packed data");
  require_rank_at_least(x, 1, "packed data");
  const int last = x.rank() - 1;
  const Type word = std::max(from, to) > 32 ? u64 : u32;
  // No piece of this width straddles a field of either kind.
  const int width = std::gcd(from, to);
  const auto piece = [&](Point& point, Expr number) {
    const Expr bit = point.index[last] * to + number * width;
    const Scalar field =
        point.at(x, replaced(part_of(point.index, 0, last + 1), last, bit / from), {{bit / from, x.extent(last)}});
    const Scalar mask = point.integer(word, static_cast<int64_t>((uint64_t{1} << width) - 1));
    return ((cast(field, word) >> cast(point.position(bit % from), word)) & mask)
           << cast(point.position(number * width), word);
  };
  const Shape shape = replaced(x.shape(), last, count);
  if (width == to) return x.builder().generate(type, shape, [&](Point& point) { return piece(point, 0); });
  return x.builder().reduce(type, shape, {to / width}, Op::bit_or,
                            [&](Point& point) { return cast(piece(point, point.index.back()), type); });
}

}  // namespace marquet::core
