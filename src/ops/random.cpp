#include "ops/random.hpp"

#include <numbers>

#include "ops/elementwise.hpp"

namespace marquet::core {
namespace {

// A bijection of u32 in which each input bit changes about half of the output bits.
Scalar scramble(Scalar bits) {
  bits = (bits ^ (bits >> 16)) * 0x7feb352d;
  bits = (bits ^ (bits >> 15)) * 0x846ca68b;
  return bits ^ (bits >> 16);
}

}  // namespace

Tensor random_uniform(GraphBuilder& builder, const Shape& shape, uint64_t seed) {
  return builder.generate(f32, shape, [&](Point& point) {
    const Scalar position = point.position(flatten(point.index, shape));
    Scalar bits = scramble(cast(position, u32));
    for (const int shift : {0, 32}) bits = scramble(bits + static_cast<uint32_t>(seed >> shift));
    return cast(scramble(bits ^ cast(position >> 32, u32)) >> 8, f32) * 0x1p-24;
  });
}

Tensor random_normal(GraphBuilder& builder, const Shape& shape, uint64_t seed) {
  // Box and Muller's transform.
  return map(random_uniform(builder, shape, seed), random_uniform(builder, shape, ~seed), [](Scalar tail, Scalar turn) {
    return apply(Op::sqrt, apply(Op::log, 1 - tail) * -2) * apply(Op::cos, turn * (2 * std::numbers::pi));
  });
}

}  // namespace marquet::core
