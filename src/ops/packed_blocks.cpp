#include "ops/packed_blocks.hpp"

#include <algorithm>

#include "ops/convert.hpp"
#include "ops/views.hpp"

namespace marquet::core {
namespace {

// Reads the fields of the block that holds one element. Offsets count bytes from the block's start.
class Block {
 public:
  Block(Point& point, Tensor blocks) : element(point.index[1]), point_(point), blocks_(blocks) {}

  Scalar byte(Expr offset) const { return cast(point_.at(blocks_, {point_.index[0], offset}), i32); }
  Scalar signed_byte(Expr offset) const { return cast(cast(byte(offset), i8), i32); }
  Scalar half(int offset) const { return from_bits(cast(word(offset), u16), f16); }
  Scalar single(int offset) const { return bitcast(word(offset) | word(offset + 2) << 16, f32); }
  Scalar number(Expr value) const { return cast(point_.position(value), i32); }

  // Entry n of an array of `width`-bit fields. Each run of `run` bytes holds `run` entries in its lowest bits, the
  // next `run` entries in the bits above those, and so on.
  Scalar field(int offset, int width, int run, Expr n) const {
    const int layers = 8 / width;
    return byte(offset + n / (run * layers) * run + n % run) >> number(n / run % layers * width) & ((1 << width) - 1);
  }
  Scalar field(int offset, int width, int run) const { return field(offset, width, run, element); }

  const Expr element;

 private:
  Scalar word(int offset) const { return byte(offset) | byte(offset + 1) << 8; }

  Point& point_;
  Tensor blocks_;
};

Scalar real(Scalar code) { return cast(code, f32); }

// The levels of the non-linear 4-bit formats.
Scalar level(Scalar code) {
  constexpr std::array levels{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  Scalar value = real(code);
  for (int entry = 0; entry < std::ssize(levels); ++entry) value = select(equal(code, entry), levels[entry], value);
  return value;
}

// Adding zero clears the sign of the code for negative zero.
Scalar four_bit_float(Scalar code) { return decode(code, f4e2m1) + 0; }

Scalar five_bits(const Block& block, int offset) {
  return block.field(offset + 4, 4, 16) | block.field(offset, 1, 1) << 4;
}

// Q4_K and Q5_K have eight 6-bit scales and eight 6-bit minima. The last four of each are split in two.
Scalar with_six_bit_scales(const Block& block, Scalar code) {
  const Expr part = block.element / 32;
  const auto parameter = [&](int which) {
    const Scalar own = block.byte(4 + 4 * which + part % 4), low = block.byte(12 + part % 4) >> 4 * which & 15;
    return block.half(2 * which) * real(select(block.number(part) < 4, own & 63, low | own >> 6 << 4));
  };
  return parameter(0) * real(code) - parameter(1);
}

Scalar q2_k(const Block& block) {
  const Scalar parameters = block.byte(block.element / 16);
  return block.half(80) * real(parameters & 15) * real(block.field(16, 2, 32)) - block.half(82) * real(parameters >> 4);
}

Scalar q3_k(const Block& block) {
  const Expr part = block.element / 16;
  const Scalar scale = (block.field(96, 4, 8, part) | block.field(104, 2, 4, part) << 4) - 32;
  return block.half(108) * real(scale) * real((block.field(32, 2, 32) | block.field(0, 1, 32) << 2) - 4);
}

Scalar q6_k(const Block& block) {
  const Scalar code = (block.field(0, 4, 64) | block.field(128, 2, 32) << 4) - 32;
  return block.half(208) * real(block.signed_byte(192 + block.element / 16)) * real(code);
}

Scalar iq4_xs(const Block& block) {
  const Expr part = block.element / 32;
  const Scalar scale = (block.field(4, 4, 1, part) | block.field(2, 2, 1, part) << 4) - 32;
  return block.half(0) * real(scale) * level(block.field(8, 4, 16));
}

// Each byte is a fraction whose leading base-3 digits are elements, in runs of 32, 16 and 4 bytes.
Scalar tq1_0(const Block& block) {
  const auto digit = [&](int offset, int run, int first) {
    Scalar fraction = block.byte(offset + block.element % run);
    const Scalar place = block.number((block.element - first) / run);
    for (int skipped = 0; skipped < 4; ++skipped) fraction = select(place > skipped, fraction * 3 & 255, fraction);
    return fraction * 3 >> 8;
  };
  const Scalar element = block.number(block.element);
  const Scalar code =
      select(element < 160, digit(0, 32, 0), select(element < 240, digit(32, 16, 160), digit(48, 4, 240)));
  return block.half(52) * real(code - 1);
}

Scalar mxfp4(const Block& block) {
  // The greatest exponent is not NaN here but 2^128, so it is applied in two steps.
  const Scalar exponent = block.byte(0), code = four_bit_float(block.field(1, 4, 16));
  return decode(minimum(exponent, 254), f8e8m0) * select(equal(exponent, 255), code * 2, code);
}

Scalar nvfp4(const Block& block) {
  const Scalar scale = block.byte(block.element / 16);
  const Scalar factor = select(equal(scale, 255), 480, decode(scale & 127, f8e4m3fn));
  return select(equal(scale, 127), 0, factor) * four_bit_float(block.field(4, 4, 8));
}

struct Format {
  std::string_view name;
  int elements, bytes;
  Scalar (*decode)(const Block&);
};

constexpr std::array formats{
    Format{"gguf:q1_0", 128, 18, [](const Block& b) { return b.half(0) * real(b.field(2, 1, 1) * 2 - 1); }},
    Format{"gguf:q2_0", 64, 18, [](const Block& b) { return b.half(0) * real(b.field(2, 2, 1) - 1); }},
    Format{"gguf:q4_0", 32, 18, [](const Block& b) { return b.half(0) * real(b.field(2, 4, 16) - 8); }},
    Format{"gguf:q4_1", 32, 20, [](const Block& b) { return b.half(0) * real(b.field(4, 4, 16)) + b.half(2); }},
    Format{"gguf:q5_0", 32, 22, [](const Block& b) { return b.half(0) * real(five_bits(b, 2) - 16); }},
    Format{"gguf:q5_1", 32, 24, [](const Block& b) { return b.half(0) * real(five_bits(b, 4)) + b.half(2); }},
    Format{"gguf:q8_0", 32, 34, [](const Block& b) { return b.half(0) * real(b.signed_byte(2 + b.element)); }},
    Format{"gguf:q8_1", 32, 36, [](const Block& b) { return b.half(0) * real(b.signed_byte(4 + b.element)); }},
    Format{"gguf:q2_k", 256, 84, q2_k},
    Format{"gguf:q3_k", 256, 110, q3_k},
    Format{"gguf:q4_k", 256, 144, [](const Block& b) { return with_six_bit_scales(b, b.field(16, 4, 32)); }},
    Format{"gguf:q5_k", 256, 176,
           [](const Block& b) { return with_six_bit_scales(b, b.field(48, 4, 32) | b.field(16, 1, 32) << 4); }},
    Format{"gguf:q6_k", 256, 210, q6_k},
    Format{"gguf:q8_k", 256, 292, [](const Block& b) { return b.single(0) * real(b.signed_byte(4 + b.element)); }},
    Format{"gguf:iq4_nl", 32, 18, [](const Block& b) { return b.half(0) * level(b.field(2, 4, 16)); }},
    Format{"gguf:iq4_xs", 256, 136, iq4_xs},
    Format{"gguf:tq1_0", 256, 54, tq1_0},
    Format{"gguf:tq2_0", 256, 66, [](const Block& b) { return b.half(64) * real(b.field(0, 2, 32) - 1); }},
    Format{"gguf:mxfp4", 32, 17, mxfp4},
    Format{"gguf:nvfp4", 64, 36, nvfp4},
};

}  // namespace

Tensor decode_blocks(Tensor bytes, std::string_view format, const Shape& shape) {
  const auto* found = std::ranges::find(formats, format, &Format::name);
  std::vector<std::string_view> names;
  for (const Format& known : formats) names.push_back(known.name);
  require(found != formats.end(), "the format is \"{}\", but must be one of {}", format, names);
  require(bytes.type() == u8 && !shape.empty(), "it needs uint8 data and a shape of rank 1 or more");
  divide_evenly(bytes.sizes(), shape.back(), found->elements, "the last extent");
  const Expr count = product(shape) / found->elements;
  require_shape(bytes, {count * found->bytes}, "the packed data");
  const Tensor blocks = reshape(bytes, {count, found->bytes});
  const auto element = [&](Point& point) { return found->decode({point, blocks}); };
  return reshape(bytes.builder().generate(f32, {count, found->elements}, element), shape);
}

}  // namespace marquet::core
