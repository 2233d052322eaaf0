#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/chain.cpp"
#include <hwy/foreach_target.h>

#include <bit>

#include "backends/cpu/simd/conversions-inl.h"
#include "backends/cpu/simd/rare_functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace marquet::core::cpu::HWY_NAMESPACE {
namespace {

// The register is this many vectors, over which the cost of decoding a step is spread.
constexpr int block = lanes == 1 ? 2 : registers / 4;
static_assert(chain_rows % block == 0);

#define EACH MARQUET_UNROLL for (int i = 0; i < block; ++i)

// Where the register's vectors lie: side by side in a row, one in each of several rows, or likewise but cut short.
enum class Walk : uint8_t { along, down, edge };

template <class Mask>
HWY_INLINE Vector as_boolean(Mask mask) {
  return as_floats(hn::IfThenElseZero(hn::RebindMask(Ints(), mask), hn::Set(Ints(), 1)));
}

HWY_NOINLINE void apply_function(ChainStep::Action action, Vector* x, const Vector* y) {
  for (int i = 0; i < block; ++i) x[i] = rare_function(action, x[i], y[i]);
}

HWY_NOINLINE void apply_function(ChainStep::Action action, Vector* x) {
  for (int i = 0; i < block; ++i) x[i] = rare_function(action, x[i]);
}

// The elements that the register stands for.
template <Walk walk>
struct Place {
  int64_t row, column, count;

  template <class T>
  HWY_INLINE T* address(const Rows& rows, int i) const {
    const Rows shifted = rows + column * static_cast<int64_t>(sizeof(T));
    return walk == Walk::along ? shifted.row<T>(row) + i * lanes : shifted.row<T>(row + i);
  }
  template <class T>
  HWY_INLINE hn::Vec<Narrow<T>> read(const T* from) const {
    return walk == Walk::edge ? load_some(Narrow<T>(), from, count) : hn::LoadU(Narrow<T>(), from);
  }
  template <int step>
  HWY_INLINE void read_window(const Rows& rows, Window window, Vector (&y)[block]) const {
    constexpr int apart = walk == Walk::along ? lanes : 0;
    const Rows shifted = rows + column * step * 4;
    const auto from = [&](int i) HWY_ATTR { return shifted.row<float>(row + (apart != 0 ? 0 : i)) + i * apart * step; };
    const int first = window.first - static_cast<int>(column), last = window.last - static_cast<int>(column);
    const Vector fill = broadcast(&window.fill);
    if (first <= 0 && last >= (block - 1) * apart + lanes + step - 1) {
      EACH y[i] = step == 1 ? load(from(i)) : load_alternate(from(i));
    } else if (apart != 0) {
      EACH y[i] = PartialLoad<step>(first - i * apart, last - i * apart)(from(i), fill);
    } else {
      const PartialLoad<step> partial(first, last);
      EACH y[i] = partial(from(i), fill);
    }
  }
  template <class T>
  HWY_INLINE Vector widened(const Rows& rows, int i) const {
    return as_floats(hn::PromoteTo(Ints(), read(address<T>(rows, i))));
  }
  template <class T>
  HWY_INLINE void write(hn::Vec<Narrow<T>> value, const Rows& rows, int i) const {
    if (walk == Walk::edge) return store_some(value, Narrow<T>(), address<T>(rows, i), count);
    hn::StoreU(value, Narrow<T>(), address<T>(rows, i));
  }
  template <class T>
  HWY_INLINE void write_narrowed(Vector value, const Rows& rows, int i) const {
    write<T>(narrowed<T>(value), rows, i);
  }
};

template <Walk walk>
HWY_INLINE void fetch(const Chain& chain, ChainStep step, const Place<walk>& at, Vector (&y)[block]) {
  const Rows rows = step.fetch >= ChainStep::uniform ? chain.operands[step.operand] : Rows();
  switch (step.fetch) {
    case ChainStep::none:
    case ChainStep::constant:
      EACH y[i] = as_floats(hn::Set(Words(), step.operand));
      break;
    case ChainStep::slot:
      EACH y[i] = load(chain.slots + step.operand * chain_slot_bytes + i * vector_bytes);
      break;
    case ChainStep::uniform:
      EACH y[i] = broadcast(rows.row<float>(0));
      break;
    case ChainStep::per_row:
      EACH y[i] = broadcast(rows.row<float>(at.row + (walk == Walk::along ? 0 : i)));
      break;
    case ChainStep::per_column:
      EACH y[i] = at.read(rows.row<float>(0) + at.column + (walk == Walk::along ? i * lanes : 0));
      break;
    case ChainStep::lanes:
      EACH y[i] = at.read(at.template address<float>(rows, i));
      break;
    case ChainStep::from_u8:
      EACH y[i] = at.template widened<uint8_t>(rows, i);
      break;
    case ChainStep::from_i8:
      EACH y[i] = at.template widened<int8_t>(rows, i);
      break;
    case ChainStep::from_u16:
      EACH y[i] = at.template widened<uint16_t>(rows, i);
      break;
    case ChainStep::from_i16:
      EACH y[i] = at.template widened<int16_t>(rows, i);
      break;
    case ChainStep::from_f16:
      EACH y[i] = widen_f16(at.read(at.template address<uint16_t>(rows, i)));
      break;
    case ChainStep::from_bf16:
      EACH y[i] = as_floats(hn::ShiftLeft<16>(as_words(at.template widened<uint16_t>(rows, i))));
      break;
    case ChainStep::window:
      at.template read_window<1>(rows, chain.windows[step.operand], y);
      break;
    case ChainStep::window_by_pairs:
      at.template read_window<2>(rows, chain.windows[step.operand], y);
      break;
    default:
      __builtin_unreachable();
  }
}

template <Walk walk>
HWY_INLINE void put(ChainStep::Action action, const Rows rows, const Place<walk>& at, const Vector (&x)[block]) {
  switch (action) {
    case ChainStep::store:
      EACH at.template write<float>(x[i], rows, i);
      break;
    case ChainStep::store_u8:
      EACH at.template write_narrowed<uint8_t>(x[i], rows, i);
      break;
    case ChainStep::store_i8:
      EACH at.template write_narrowed<int8_t>(x[i], rows, i);
      break;
    case ChainStep::store_u16:
      EACH at.template write_narrowed<uint16_t>(x[i], rows, i);
      break;
    case ChainStep::store_i16:
      EACH at.template write_narrowed<int16_t>(x[i], rows, i);
      break;
    case ChainStep::store_f16:
      EACH at.template write<uint16_t>(narrow_f16(x[i]), rows, i);
      break;
    default:
      EACH at.template write_narrowed<uint16_t>(as_floats(hn::ShiftRight<16>(as_words(round_bf16(x[i])))), rows, i);
  }
}

HWY_INLINE void combine(ChainStep::Action action, const std::byte* slots, Vector (&x)[block],
                        const Vector (&y)[block]) {
  switch (action) {
    case ChainStep::take:
      EACH x[i] = y[i];
      break;
    case ChainStep::add:
      EACH x[i] = x[i] + y[i];
      break;
    case ChainStep::subtract:
      EACH x[i] = x[i] - y[i];
      break;
    case ChainStep::multiply:
      EACH x[i] = x[i] * y[i];
      break;
    case ChainStep::divide:
      EACH x[i] = x[i] / y[i];
      break;
    case ChainStep::minimum:
      EACH x[i] = minimum(x[i], y[i]);
      break;
    case ChainStep::maximum:
      EACH x[i] = maximum(x[i], y[i]);
      break;
    case ChainStep::at_least:
      EACH x[i] = at_least(x[i], y[i]);
      break;
    case ChainStep::at_most:
      EACH x[i] = at_most(x[i], y[i]);
      break;
    case ChainStep::equal:
      EACH x[i] = as_boolean(hn::Eq(x[i], y[i]));
      break;
    case ChainStep::less:
      EACH x[i] = as_boolean(hn::Lt(x[i], y[i]));
      break;
    case ChainStep::less_equal:
      EACH x[i] = as_boolean(hn::Le(x[i], y[i]));
      break;
    case ChainStep::add_integer:
      EACH x[i] = as_floats(hn::Add(as_words(x[i]), as_words(y[i])));
      break;
    case ChainStep::subtract_integer:
      EACH x[i] = as_floats(hn::Sub(as_words(x[i]), as_words(y[i])));
      break;
    case ChainStep::multiply_integer:
      EACH x[i] = as_floats(hn::Mul(as_words(x[i]), as_words(y[i])));
      break;
    case ChainStep::minimum_integer:
      EACH x[i] = as_floats(hn::Min(as_ints(x[i]), as_ints(y[i])));
      break;
    case ChainStep::maximum_integer:
      EACH x[i] = as_floats(hn::Max(as_ints(x[i]), as_ints(y[i])));
      break;
    case ChainStep::equal_integer:
      EACH x[i] = as_boolean(hn::Eq(as_ints(x[i]), as_ints(y[i])));
      break;
    case ChainStep::less_integer:
      EACH x[i] = as_boolean(hn::Lt(as_ints(x[i]), as_ints(y[i])));
      break;
    case ChainStep::bit_and:
      EACH x[i] = hn::And(x[i], y[i]);
      break;
    case ChainStep::bit_or:
      EACH x[i] = hn::Or(x[i], y[i]);
      break;
    case ChainStep::bit_xor:
      EACH x[i] = hn::Xor(x[i], y[i]);
      break;
    case ChainStep::shift_left:
      EACH x[i] = as_floats(as_words(x[i]) << as_words(y[i]));
      break;
    case ChainStep::shift_right:
      EACH x[i] = as_floats(as_ints(x[i]) >> as_ints(y[i]));
      break;
    case ChainStep::shift_right_unsigned:
      EACH x[i] = as_floats(as_words(x[i]) >> as_words(y[i]));
      break;
    case ChainStep::select:
      EACH {
        const auto is_zero = hn::Eq(as_ints(load(slots + i * vector_bytes)), hn::Zero(Ints()));
        x[i] = hn::IfThenElse(hn::RebindMask(Floats(), is_zero), y[i], x[i]);
      }
      break;
    case ChainStep::power:
    case ChainStep::atan2:
    case ChainStep::remainder: {
      Vector left[block], right[block];  // Passing the register itself would keep it in memory.
      EACH left[i] = x[i], right[i] = y[i];
      apply_function(action, left, right);
      EACH x[i] = left[i];
      break;
    }
    default:
      __builtin_unreachable();
  }
}

// Does a step that has no fetch, and returns the last step that belongs to it.
template <Walk walk>
HWY_INLINE const ChainStep* act(const Chain& chain, const ChainStep* step, const Place<walk>& at, Vector (&x)[block]) {
  const ChainStep::Action action = step->action;
  const uint32_t operand = step->operand;
  Vector y[block];
#define SHORTCUT(name, source, combination)                    \
  case ChainStep::name:                                        \
    fetch(chain, {ChainStep::source, action, operand}, at, y); \
    combine(ChainStep::combination, nullptr, x, y);            \
    break
  switch (action) {
    SHORTCUT(take_lanes, lanes, take);
    SHORTCUT(add_constant, constant, add);
    SHORTCUT(multiply_constant, constant, multiply);
    SHORTCUT(at_least_constant, constant, at_least);
    SHORTCUT(add_column, per_column, add);
    SHORTCUT(multiply_column, per_column, multiply);
    SHORTCUT(subtract_integer_column, per_column, subtract_integer);
#undef SHORTCUT
    case ChainStep::save:
      EACH store(x[i], chain.slots + operand * chain_slot_bytes + i * vector_bytes);
      break;
    case ChainStep::store:
      put(ChainStep::store, chain.operands[operand], at, x);
      break;
    case ChainStep::store_u8:
    case ChainStep::store_i8:
    case ChainStep::store_u16:
    case ChainStep::store_i16:
    case ChainStep::store_f16:
    case ChainStep::store_bf16:
      put(action, chain.operands[operand], at, x);
      break;
    case ChainStep::look_up:
      EACH x[i] = ByteLookUp(chain.operands[operand].base)(x[i]);
      break;
    case ChainStep::quantize: {
      const auto number = [&](int n) { return std::bit_cast<float>(step[n].operand); };
      EACH x[i] = quantize(x[i], {number(0), number(1), number(2), number(3), number(4)});
      return step + 4;
    }
    case ChainStep::quantize_by: {
      const Vector scale = broadcast(chain.operands[operand].row<float>(0));
      const Vector zero = broadcast(chain.operands[step[1].operand].row<float>(0));
      EACH x[i] = saturate(hn::Round(x[i] / scale) + zero, broadcast(&step[2].operand), broadcast(&step[3].operand));
      return step + 3;
    }
    case ChainStep::scale_sums:
      fetch(chain, {ChainStep::lanes, action, operand}, at, x);
      fetch(chain, {ChainStep::per_column, action, step[1].operand}, at, y);
      EACH x[i] = hn::ConvertTo(Floats(), hn::Sub(as_ints(x[i]), as_ints(y[i])));
      fetch(chain, {ChainStep::per_column, action, step[2].operand}, at, y);
      EACH x[i] *= y[i];
      return step + 2;
    case ChainStep::dequantize:
      EACH x[i] = (hn::ConvertTo(Floats(), as_ints(x[i])) - broadcast(&step[0].operand)) * broadcast(&step[1].operand);
      return step + 1;
    case ChainStep::floor:
      EACH x[i] = hn::Floor(x[i]);
      break;
    case ChainStep::ceil:
      EACH x[i] = hn::Ceil(x[i]);
      break;
    case ChainStep::round:
      EACH x[i] = hn::Round(x[i]);
      break;
    case ChainStep::sqrt:
      EACH x[i] = hn::Sqrt(x[i]);
      break;
    case ChainStep::abs_integer:
      EACH x[i] = as_floats(hn::Abs(as_ints(x[i])));
      break;
    case ChainStep::to_float:
      EACH x[i] = hn::ConvertTo(Floats(), as_ints(x[i]));
      break;
    case ChainStep::to_integer:
      EACH x[i] = as_floats(hn::ConvertTo(Ints(), hn::IfThenZeroElse(hn::IsNaN(x[i]), x[i])));
      break;
    case ChainStep::round_f16:
      EACH x[i] = widen_f16(narrow_f16(x[i]));
      break;
    case ChainStep::round_bf16:
      EACH x[i] = round_bf16(x[i]);
      break;
    case ChainStep::exp:
      EACH x[i] = exp(x[i]);
      break;
    case ChainStep::tanh:
      EACH x[i] = tanh(x[i]);
      break;
    case ChainStep::erf:
      EACH x[i] = erf(x[i]);
      break;
    case ChainStep::sigmoid:
      EACH x[i] = sigmoid(x[i]);
      break;
    case ChainStep::gelu:
      EACH x[i] = gelu(x[i], broadcast(&step->operand));
      break;
    case ChainStep::swish:
      EACH x[i] *= sigmoid(x[i]);
      break;
    default: {
      Vector copy[block];  // Passing `x` itself would keep it in memory.
      EACH copy[i] = x[i];
      apply_function(action, copy);
      EACH x[i] = copy[i];
    }
  }
  return step;
}

template <Walk walk>
HWY_NOINLINE void run_columns(const Chain chain, int64_t first, int64_t last) {
  constexpr int64_t height = walk == Walk::along ? 1 : block;
  for (int64_t row = 0; row < chain.rows; row += height) {
    for (int64_t column = first; column < last; column += lanes * block / height) {
      const Place<walk> at{row, column, last - column};
      Vector x[block], y[block];
      EACH x[i] = splat(0);
      for (const ChainStep *step = chain.steps.data(), *const end = step + chain.steps.size(); step != end; ++step) {
        if (step->fetch == ChainStep::none) {
          step = act(chain, step, at, x);
        } else {
          fetch(chain, *step, at, y);
          combine(step->action, chain.slots, x, y);
        }
      }
    }
  }
}

void run_chain(const Chain& chain) {
  const int64_t blocks = chain.columns / (lanes * block) * (lanes * block);
  const int64_t vectors = chain.columns / lanes * lanes;
  if (blocks > 0) run_columns<Walk::along>(chain, 0, blocks);
  if (vectors > blocks) run_columns<Walk::down>(chain, blocks, vectors);
  if (lanes > 1 && chain.columns > vectors) run_columns<Walk::edge>(chain, vectors, chain.columns);
}

#undef EACH

void add_chain(Kernels& kernels) {
  kernels.lanes = lanes;
  kernels.chain = run_chain;
}

}  // namespace
}  // namespace marquet::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace marquet::core::cpu {
void add_chain_kernels(InstructionSet set, Kernels& kernels) { MARQUET_FOR_SET(set, add_chain)(kernels); }
}  // namespace marquet::core::cpu
#endif
