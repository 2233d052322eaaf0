#pragma once

#include <array>
#include <optional>

#include "backends/cpu/simd/lookahead.hpp"

namespace marquet::core::cpu {

// The usual ends of layers that are too long for a product kernel's registers. A tail runs on each block of sums as
// soon as it is made, so the sums stay in the first cache and the stores overlap with the next block. Its parts are all
// optional, and happen in this order. What has an entry for each column starts at the product's first.
struct Tail {
  enum Sums : uint8_t { floats, integers, integers_as_floats };
  enum Function : uint8_t { identity, swish, gelu, tanh };
  struct Coding {
    Quantizer quantizer;
    const uint8_t* table = nullptr;  // The byte that stands for each code, if that is not the code itself.
  };
  // (byte - zero) * scale, where the zero is a small integer.
  struct Decoding {
    bool is_signed;
    float zero, scale;
  };

  struct Addend {
    Rows rows = {};
    std::optional<Decoding> decoding = {};  // If it has bytes.
  };

  Sums sums = floats;
  const int32_t* offsets = nullptr;  // Taken from integer sums.
  const float *scales = nullptr, *bias = nullptr;
  float factor = 1, shift = -0.0F;  // For all columns, in place of those two.
  Function function = identity;
  float erf_scale = 0;  // gelu is x / 2 * (1 + erf(x * erf_scale)).
  std::optional<std::pair<Coding, Decoding>> rounding = {};
  std::array<Addend, 2> addends = {};  // The first to be added is the second here.
  Finish clamp = {};
  std::optional<Coding> coding = {};  // If the output has bytes.
  const int64_t* places = nullptr;    // Where the columns of a row of floats go, if they are not neighbours.

  // Finishes some of a product's rows and columns. It overwrites the sums, and reads them in whole vectors.
  decltype(Kernels::tail) run = nullptr;
};

// Asks for the rows that finishing some of a product's will write and add.
inline void prefetch_finish(const Product& product, int64_t first, int64_t rows) {
  const Tail* const tail = product.tail;
  const Tail::Addend addend = tail != nullptr && tail->addends[0].rows.base != nullptr
                                  ? tail->addends[0]
                                  : Tail::Addend{product.finish.residual};
  const int64_t* const places = tail != nullptr ? tail->places : nullptr;
  const int64_t output_bytes = product.columns * (tail != nullptr && tail->coding ? 1 : 4);
  const int64_t addend_bytes = addend.rows.base == nullptr ? 0 : product.columns * (addend.decoding ? 1 : 4);
  for (int64_t row = first; row < first + rows; ++row) {
    for (int64_t at = 0; at < output_bytes; at += 64)
      prefetch_to_write(product.output.row<std::byte>(row) + (places != nullptr ? places[at / 4] : at));
    for (int64_t at = 0; at < addend_bytes; at += 64) __builtin_prefetch(addend.rows.row<std::byte>(row) + at);
  }
}

}  // namespace marquet::core::cpu
