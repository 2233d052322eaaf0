// Operators on codes that share bytes.
#include <bit>

#include "onnx/operators/operators.hpp"
#include "ops/bits.hpp"
#include "ops/packed_blocks.hpp"
#include "ops/reductions.hpp"

namespace marquet::core::onnx {
namespace {

// Each run of codes is stored as the number whose digits they are.
struct Digits {
  int64_t radix, count;
  Tensor places;  // What each digit is worth.
  int width;      // Of the number, in bits.
};

Digits digits_from(const Call& call) {
  require(call.has("bits") != call.has("radix"), "it needs either bits, or radix and group_size");
  const int64_t bits = call.integer("bits", 1), count = call.has("bits") ? 1 : call.integer("group_size");
  require(bits >= 1 && bits <= 8, "bits must be from 1 to 8, but is {}", bits);
  const int64_t radix = call.integer("radix", int64_t{1} << bits);
  require(radix >= 2 && radix <= 256 && count > 0, "radix {} must be from 2 to 256 and group_size {} positive", radix,
          count);
  Integers places;
  int64_t limit = 1;
  for (; std::ssize(places) < count; limit *= radix) {
    require(limit <= INT64_MAX / radix, "{} digits of radix {} do not fit 63 bits", count, radix);
    places.push_back(limit);
  }
  return {radix, count, call.builder.constant(Array::of_integers(i64, {count}, places)),
          static_cast<int>(std::bit_width<uint64_t>(limit - 1))};
}

int word_width(Type type) {
  require(type == u8 || type == u32, "packed words must be uint8 or uint32, but are {}", type);
  return bit_width(type);
}

Tensor pack(Call& call) {
  const Digits digits = digits_from(call);
  const Type word = type_from(call, "output_type", u8);
  return with_axes_last(call.input(0), {call.integer("axis", -1)}, [&](Tensor codes) {
    const Expr groups = ceil_div(codes.extent(-1), digits.count);
    const Shape none(codes.rank(), 0);
    const Tensor whole = pad(codes, none, replaced(none, codes.rank() - 1, groups * digits.count - codes.extent(-1)));
    const Tensor terms = convert(split_axis(whole, -1, {groups, digits.count}), i64) * digits.places;
    const int width = word_width(word);
    return regroup_bits(reduce(terms, Reduction::sum, {-1}, false), digits.width, width,
                        ceil_div(groups * digits.width, width), word);
  });
}

Tensor unpack(Call& call) {
  const Digits digits = digits_from(call);
  const Expr count = checked_shape(call, {size_in(call, 1)})[0], groups = ceil_div(count, digits.count);
  return with_axes_last(call.input(0), {call.integer("axis", -1)}, [&](Tensor words) {
    const int width = word_width(words.type()), rank = words.rank();
    require_shape(words, replaced(words.shape(), rank - 1, ceil_div(groups * digits.width, width)), "the packed words");
    const Tensor codes = map(
        unsqueeze(regroup_bits(words, width, digits.width, groups, i64), {-1}), digits.places,
        [&](Scalar number, Scalar place) {
          return apply(Op::remainder, number / place, static_cast<double>(digits.radix));
        },
        u8);
    return slice(merge_axes(codes, rank - 1, rank + 1), -1, 0, count);
  });
}

Tensor dequantize_packed(Call& call) {
  const Shape shape = checked_shape(call, to_shape(call.integers("shape")));
  return convert(decode_blocks(call.input(0), call.text("format"), shape), type_from(call, "output_dtype", f32));
}

}  // namespace

void add_packing_operators(OperatorTable& table) {
  add(table, "Pack", pack);
  add(table, "Unpack", unpack);
  add(table, "DequantizePacked", dequantize_packed);
}

}  // namespace marquet::core::onnx
