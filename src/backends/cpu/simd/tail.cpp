#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/tail.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/conversions-inl.h"
#include "backends/cpu/simd/tail.hpp"

HWY_BEFORE_NAMESPACE();
namespace marquet::core::cpu::HWY_NAMESPACE {
namespace {

// Each part makes a short pass of its own over the block, so that the work of many vectors overlaps.
struct Block {
  Matrix sums;
  int64_t first_row, rows, first_column, columns;

  // Calls `pass` with the first column of each vector and the number of its lanes.
  template <class Pass>
  HWY_INLINE void for_each_vector(const Pass& pass) const {
    for (int64_t column = 0; column < columns; column += lanes) pass(column, std::min(lanes, columns - column));
  }
  template <class Function>
  HWY_INLINE void transform_column(int64_t column, const Function& function) const {
    std::byte* at = sums.data + column * 4;
    for (int64_t row = 0; row < rows; ++row, at += sums.pitch) store(function(load(at), first_row + row), at);
  }
  template <class Function>
  HWY_INLINE void transform(const Function& function) const {
    const int64_t width = (columns + lanes - 1) / lanes * vector_bytes;
    const bool is_dense = width == sums.pitch;
    for (int64_t row = 0; row < (is_dense ? 1 : rows); ++row) {
      for (auto *at = sums.row<std::byte>(row), *const end = at + (is_dense ? rows : 1) * width; at != end;
           at += vector_bytes)
        store(function(load(at)), at);
    }
  }
};

HWY_INLINE void scale(const Tail& tail, const Block block) {
  block.for_each_vector([&](int64_t column, int64_t count) MARQUET_INLINED {
    const auto entries = [&](const auto* all, float otherwise) MARQUET_INLINED {
      return all != nullptr ? load_some(all + block.first_column + column, count) : splat(otherwise);
    };
    const Vector offset = entries(tail.offsets, 0), factor = entries(tail.scales, 1), bias = entries(tail.bias, -0.0F);
    const auto scaled = [&](hn::Vec<Ints> sum) MARQUET_INLINED {
      return hn::ConvertTo(Floats(), hn::Sub(sum, as_ints(offset))) * factor + bias;
    };
    if (tail.sums == Tail::integers) {
      block.transform_column(column, [&](Vector x, int64_t) MARQUET_INLINED { return scaled(as_ints(x)); });
    } else if (tail.sums == Tail::integers_as_floats) {
      block.transform_column(column,
                             [&](Vector x, int64_t) MARQUET_INLINED { return scaled(hn::ConvertTo(Ints(), x)); });
    } else {
      block.transform_column(column, [&](Vector x, int64_t) MARQUET_INLINED { return x * factor + bias; });
    }
  });
}

HWY_INLINE void apply_function(const Tail& tail, const Block block) {
  if (tail.function == Tail::swish) block.transform([](Vector x) MARQUET_INLINED { return x * sigmoid(x); });
  if (tail.function == Tail::tanh) block.transform([](Vector x) MARQUET_INLINED { return tanh(x); });
  if (tail.function == Tail::gelu)
    block.transform([scale = splat(tail.erf_scale)](Vector x) MARQUET_INLINED { return gelu(x, scale); });
}

HWY_INLINE void look_up_codes(const uint8_t* table, const Block block) {
  const ByteLookUp look_up(reinterpret_cast<const std::byte*>(table));
  block.transform([&](Vector x) MARQUET_INLINED { return look_up(x); });
}

HWY_INLINE Vector decoded(Vector byte, Tail::Decoding decoding) {
  return (hn::ConvertTo(Floats(), as_ints(byte)) - splat(decoding.zero)) * splat(decoding.scale);
}
HWY_INLINE Vector with_sign(Vector byte, Tail::Decoding decoding) {
  return decoding.is_signed ? as_floats(hn::ShiftRight<24>(hn::ShiftLeft<24>(as_ints(byte)))) : byte;
}

HWY_INLINE void round_to_codes(const Tail::Coding coding, const Tail::Decoding decoding, const Block block) {
  if (coding.table == nullptr)
    return block.transform([&](Vector x) MARQUET_INLINED { return decoded(quantize(x, coding.quantizer), decoding); });
  block.transform([&](Vector x) MARQUET_INLINED { return quantize(x, coding.quantizer); });
  look_up_codes(coding.table, block);
  block.transform([&](Vector x) MARQUET_INLINED { return decoded(with_sign(x, decoding), decoding); });
}

HWY_INLINE void add(const Rows addend, const std::optional<Tail::Decoding> decoding, const Block block) {
  block.for_each_vector([&](int64_t column, int64_t count) MARQUET_INLINED {
    const int64_t first = block.first_column + column;
    if (!decoding) {
      return block.transform_column(column, [&](Vector x, int64_t row) MARQUET_INLINED {
        return x + load_some(addend.row<float>(row) + first, count);
      });
    }
    block.transform_column(column, [&](Vector x, int64_t row) MARQUET_INLINED {
      return x + decoded(with_sign(load_bytes(addend.row<std::byte>(row) + first, count), *decoding), *decoding);
    });
  });
}

// `put` is given each vector, where it goes and the number of its lanes.
template <class Element, class Put>
HWY_INLINE void write(const Rows output, const Block block, const Put& put) {
  const int64_t whole = block.columns / lanes * lanes;
  for (int64_t row = 0; row < block.rows; ++row) {
    const auto* const from = block.sums.row<float>(row);
    Element* const to = output.row<Element>(block.first_row + row) + block.first_column;
    for (int64_t column = 0; column < whole; column += lanes) put(load(from + column), to + column, lanes);
    if (whole < block.columns) put(load(from + whole), to + whole, block.columns - whole);
  }
}

void run_tail(const Product& product, Matrix sums, int64_t first_row, int64_t rows, int64_t first_column,
              int64_t columns) {
  const Tail& tail = *product.tail;
  const Block block{sums, first_row, rows, first_column, columns};
  if (tail.sums != Tail::floats || tail.scales != nullptr || tail.bias != nullptr) scale(tail, block);
  apply_function(tail, block);
  if (tail.rounding) round_to_codes(tail.rounding->first, tail.rounding->second, block);
  if (tail.addend.base != nullptr) add(tail.addend, tail.addend_decoding, block);
  if (tail.clamp.clamps) {
    block.transform([clamp = tail.clamp](Vector x)
                        MARQUET_INLINED { return clamp.is_gated ? gated(x, clamp) : clamped(x, clamp); });
  }
  if (!tail.coding) {
    return write<float>(product.output, block,
                        [](Vector x, float* to, int64_t count) MARQUET_INLINED { store_some(x, to, count); });
  }
  const Quantizer quantizer = tail.coding->quantizer;
  if (tail.coding->table == nullptr) {
    return write<std::byte>(product.output, block, [&](Vector x, std::byte* to, int64_t count) MARQUET_INLINED {
      store_bytes(quantize(x, quantizer), to, count);
    });
  }
  block.transform([&](Vector x) MARQUET_INLINED { return quantize(x, quantizer); });
  const ByteLookUp look_up(reinterpret_cast<const std::byte*>(tail.coding->table));
  write<std::byte>(product.output, block,
                   [&](Vector x, std::byte* to, int64_t count) MARQUET_INLINED { store_bytes(look_up(x), to, count); });
}

void add_tail(Kernels& kernels) { kernels.tail = run_tail; }

}  // namespace
}  // namespace marquet::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace marquet::core::cpu {
void add_tail_kernels(InstructionSet set, Kernels& kernels) { MARQUET_FOR_SET(set, add_tail)(kernels); }
}  // namespace marquet::core::cpu
#endif
