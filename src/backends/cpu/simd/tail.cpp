#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/tail.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/conversions-inl.h"
#include "backends/cpu/simd/tail.hpp"

HWY_BEFORE_NAMESPACE();
namespace marquet::core::cpu::HWY_NAMESPACE {
namespace {

#define EACH MARQUET_UNROLL for (int v = 0; v < vectors; ++v)

// A block of sums, of which only the last vector may lack lanes. It goes through a few short passes and not one long
// one, so that the work of several rows overlaps.
template <int vectors>
class Block {
 public:
  HWY_INLINE Block(const Product& product, Matrix sums, int64_t first_row, int64_t rows, int64_t first_column,
                   int64_t columns)
      : sums_(sums),
        output_(product.output),
        first_row_(first_row),
        rows_(rows),
        first_column_(first_column),
        last_lanes_(columns - (vectors - 1) * lanes) {}

  HWY_INLINE void finish(const Tail& tail) const {
    if (tail.sums != Tail::floats || tail.scales != nullptr || tail.bias != nullptr || tail.factor != 1 ||
        tail.shift != 0)
      scale(tail);
    if (tail.function == Tail::swish) transform([](Vector x) MARQUET_INLINED { return x * sigmoid(x); });
    if (tail.function == Tail::tanh) transform([](Vector x) MARQUET_INLINED { return tanh(x); });
    if (tail.function == Tail::gelu)
      transform([scale = splat(tail.erf_scale)](Vector x) MARQUET_INLINED { return gelu(x, scale); });
    if (tail.rounding) round_to_codes(tail.rounding->first, tail.rounding->second);
    for (size_t n = tail.addends.size(); n-- > 0;) {
      if (tail.addends[n].rows.base != nullptr) add(tail.addends[n]);
    }
    if (const Finish clamp = tail.clamp; clamp.clamps)
      transform([&](Vector x) MARQUET_INLINED { return clamp.is_gated ? gated(x, clamp) : clamped(x, clamp); });
    if (tail.coding) return write_codes(*tail.coding);
    if (tail.places != nullptr) return scatter(tail.places + first_column_);
    write<float>([](Vector x, float* to, int64_t count) MARQUET_INLINED { store_some(x, to, count); });
  }

 private:
  HWY_INLINE int64_t lanes_of(int vector) const { return vector + 1 < vectors ? lanes : last_lanes_; }

  // `function` is given each vector, the number of its row in the product and its own in the row.
  template <class Function>
  HWY_INLINE void transform_placed(const Function& function) const {
    std::byte* at = sums_.data;
    for (int64_t row = first_row_; row < first_row_ + rows_; ++row, at += sums_.pitch) {
      Vector x[vectors];
      EACH x[v] = function(load(at + v * vector_bytes), row, v);
      EACH store(x[v], at + v * vector_bytes);
    }
  }
  template <class Function>
  HWY_INLINE void transform(const Function& function) const {
    transform_placed([&](Vector x, int64_t /*row*/, int /*vector*/) MARQUET_INLINED { return function(x); });
  }
  // `put` is given each vector, where it goes and the number of its lanes.
  template <class Element, class Put>
  HWY_INLINE void write(const Put& put) const {
    for (int64_t row = 0; row < rows_; ++row) {
      Element* const to = output_.row<Element>(first_row_ + row) + first_column_;
      EACH put(load(sums_.row<float>(row) + v * lanes), to + v * lanes, lanes_of(v));
    }
  }

  HWY_INLINE void scale(const Tail& tail) const {
    Vector offsets[vectors], factors[vectors], biases[vectors];
    const auto fetch = [&](const auto* all, float otherwise, Vector(&to)[vectors]) MARQUET_INLINED {
      EACH to[v] = all != nullptr ? load_some(all + first_column_ + v * lanes, lanes_of(v)) : splat(otherwise);
    };
    fetch(tail.offsets, 0, offsets);
    fetch(tail.scales, tail.factor, factors);
    fetch(tail.bias, tail.shift, biases);
    transform_placed([&, sums = tail.sums](Vector x, int64_t /*row*/, int v) MARQUET_INLINED {
      if (sums == Tail::integers) x = hn::ConvertTo(Floats(), hn::Sub(as_ints(x), as_ints(offsets[v])));
      if (sums == Tail::integers_as_floats)
        x = hn::ConvertTo(Floats(), hn::Sub(hn::ConvertTo(Ints(), x), as_ints(offsets[v])));
      return x * factors[v] + biases[v];
    });
  }

  static HWY_INLINE Vector decoded(Vector byte, Tail::Decoding decoding) {
    return (hn::ConvertTo(Floats(), as_ints(byte)) - splat(decoding.zero)) * splat(decoding.scale);
  }

  HWY_INLINE void round_to_codes(const Tail::Coding coding, const Tail::Decoding decoding) const {
    const Quantizer quantizer = coding.quantizer;
    if (coding.table == nullptr && quantizer.takes_nan_to_low()) {
      const Vector origin = splat(integer_shift - quantizer.zero + decoding.zero);
      return transform([&](Vector x) MARQUET_INLINED {
        return (shifted_quotient(bounded_below(x, quantizer), quantizer) - origin) * splat(decoding.scale);
      });
    }
    transform([&](Vector x) MARQUET_INLINED { return quantize(x, quantizer); });
    if (coding.table != nullptr) transform(ByteLookUp(reinterpret_cast<const std::byte*>(coding.table)));
    transform([&](Vector x) MARQUET_INLINED { return decoded(with_sign(x, decoding.is_signed), decoding); });
  }

  HWY_INLINE void add(const Tail::Addend addend) const {
    if (!addend.decoding) {
      return transform_placed([&](Vector x, int64_t row, int v) MARQUET_INLINED {
        return x + load_some(addend.rows.row<float>(row) + first_column_ + v * lanes, lanes_of(v));
      });
    }
    transform_placed([&, decoding = *addend.decoding](Vector x, int64_t row, int v) MARQUET_INLINED {
      const Vector bytes = load_bytes(addend.rows.row<std::byte>(row) + first_column_ + v * lanes, lanes_of(v));
      return x + decoded(with_sign(bytes, decoding.is_signed), decoding);
    });
  }

  HWY_INLINE void write_codes(const Tail::Coding coding) const {
    const Quantizer quantizer = coding.quantizer;
    if (quantizer.takes_nan_to_low()) {
      // Only the lowest byte counts from here on, so the shift can stay.
      const auto zero = hn::Set(Ints(), static_cast<int32_t>(quantizer.zero));
      const auto code = [&](Vector x) MARQUET_INLINED {
        return as_floats(hn::Add(as_ints(shifted_quotient(bounded_below(x, quantizer), quantizer)), zero));
      };
      if (coding.table == nullptr)
        return write<std::byte>([&](Vector x, std::byte* to, int64_t count)
                                    MARQUET_INLINED { store_bytes(code(x), to, count); });
      transform(code);
    } else {
      transform([&](Vector x) MARQUET_INLINED { return quantize(x, quantizer); });
    }
    if (coding.table == nullptr)
      return write<std::byte>([](Vector x, std::byte* to, int64_t count)
                                  MARQUET_INLINED { store_bytes(x, to, count); });
    const ByteLookUp look_up(reinterpret_cast<const std::byte*>(coding.table));
    write<std::byte>([&](Vector x, std::byte* to, int64_t count)
                         MARQUET_INLINED { store_bytes(look_up(x), to, count); });
  }

  HWY_INLINE void scatter(const int64_t* places) const {
    const auto is_apart = [](int64_t place, int64_t next) { return next != place + 4; };
    for (int v = 0; v < vectors; ++v, places += lanes) {
      const int64_t count = lanes_of(v);
      const bool is_whole = std::adjacent_find(places, places + count, is_apart) == places + count;
      for (int64_t row = 0; row < rows_; ++row) {
        const float* const from = sums_.row<float>(row) + v * lanes;
        auto* const to = output_.row<std::byte>(first_row_ + row);
        if (is_whole) {
          store_some(load(from), to + *places, count);
        } else {
          _Pragma("GCC unroll 4") for (int64_t n = 0; n < count; ++n) std::memcpy(to + places[n], from + n, 4);
        }
      }
    }
  }

  Matrix sums_;
  Rows output_;
  int64_t first_row_, rows_, first_column_, last_lanes_;
};

#undef EACH

template <int vectors = registers / 8>
void run_tail(const Product& product, Matrix sums, int64_t first_row, int64_t rows, int64_t first_column,
              int64_t columns) {
  if constexpr (vectors > 1) {
    if (columns <= (vectors - 1) * lanes)
      return run_tail<vectors - 1>(product, sums, first_row, rows, first_column, columns);
  }
  Block<vectors>(product, sums, first_row, rows, first_column, columns).finish(*product.tail);
}

void add_tail(Kernels& kernels) { kernels.tail = run_tail<>; }

}  // namespace
}  // namespace marquet::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace marquet::core::cpu {
void add_tail_kernels(InstructionSet set, Kernels& kernels) { MARQUET_FOR_SET(set, add_tail)(kernels); }
}  // namespace marquet::core::cpu
#endif
