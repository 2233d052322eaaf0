#include "ir/evaluate_formula.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace marquet::core {
namespace {

int64_t wrapped(Type type, uint64_t value) {
  if (type == boolean) return value != 0 ? 1 : 0;
  const int spare = 64 - bit_width(type);
  return is_signed(type) ? static_cast<int64_t>(value << spare) >> spare
                         : static_cast<int64_t>(value << spare >> spare);
}

double compute_real(Op op, double left, double right) {
  switch (op) {
    case Op::round_f16:
      return from_f16_bits(to_f16_bits(static_cast<float>(left)));
    case Op::round_bf16:
      return from_bf16_bits(to_bf16_bits(static_cast<float>(left)));
    case Op::negate:
      return -left;
    case Op::abs:
      return std::fabs(left);
    case Op::floor:
      return std::floor(left);
    case Op::ceil:
      return std::ceil(left);
    case Op::round:
      return std::nearbyint(left);
    case Op::sqrt:
      return std::sqrt(left);
    case Op::exp:
      return std::exp(left);
    case Op::expm1:
      return std::expm1(left);
    case Op::log:
      return std::log(left);
    case Op::log1p:
      return std::log1p(left);
    case Op::sin:
      return std::sin(left);
    case Op::cos:
      return std::cos(left);
    case Op::tan:
      return std::tan(left);
    case Op::tanh:
      return std::tanh(left);
    case Op::erf:
      return std::erf(left);
    case Op::sigmoid:
      return 1 / (1 + std::exp(-left));
    case Op::add:
      return left + right;
    case Op::subtract:
      return left - right;
    case Op::multiply:
      return left * right;
    case Op::divide:
      return left / right;
    case Op::remainder:
      return std::fmod(left, right);
    case Op::minimum:
      return left <= right || std::isnan(left) ? left : right;
    case Op::maximum:
      return left >= right || std::isnan(left) ? left : right;
    case Op::power:
      return std::pow(left, right);
    case Op::atan2:
      return std::atan2(left, right);
    default:
      fail("{} is not defined for floats", to_string(op));
  }
}

uint64_t compute_integer(Op op, bool is_signed, int64_t left, int64_t right) {
  const auto first = static_cast<uint64_t>(left), second = static_cast<uint64_t>(right);
  const bool less = is_signed ? left < right : first < second;
  switch (op) {
    case Op::negate:
      return -first;
    case Op::abs:
      return is_signed && left < 0 ? -first : first;
    case Op::add:
      return first + second;
    case Op::subtract:
      return first - second;
    case Op::multiply:
      return first * second;
    case Op::divide:
      return right == 0 ? 0 : !is_signed ? first / second : right == -1 ? -first : left / right;
    case Op::remainder:
      return right == 0 ? 0 : !is_signed ? first % second : right == -1 ? 0 : left % right;
    case Op::minimum:
      return less ? first : second;
    case Op::maximum:
      return less ? second : first;
    case Op::bit_and:
      return first & second;
    case Op::bit_or:
      return first | second;
    case Op::bit_xor:
      return first ^ second;
    case Op::shift_left:
      return first << (second & 63);
    case Op::shift_right:
      return is_signed ? left >> (second & 63) : first >> (second & 63);
    case Op::equal:
      return left == right ? 1 : 0;
    case Op::less:
      return less ? 1 : 0;
    case Op::less_equal:
      return less || left == right ? 1 : 0;
    default:
      fail("{} is not defined for integers", to_string(op));
  }
}

Number convert(Type to, Type from, Number value) {
  if (is_float(from) && is_float(to)) return {.real = to == f32 ? static_cast<float>(value.real) : value.real};
  if (is_float(from)) return {.integer = to == boolean ? int64_t{value.real != 0} : saturate_to(to, value.real)};
  if (!is_float(to)) return {.integer = wrapped(to, value.integer)};
  const auto rounded = [&](auto whole) { return to == f32 ? static_cast<float>(whole) : static_cast<double>(whole); };
  return {.real = from == u64 ? rounded(static_cast<uint64_t>(value.integer)) : rounded(value.integer)};
}

Number reinterpret(Type to, Type from, Number value) {
  if (from == f32) return {.integer = wrapped(to, std::bit_cast<uint32_t>(static_cast<float>(value.real)))};
  if (to == f32) return {.real = std::bit_cast<float>(static_cast<uint32_t>(value.integer))};
  return size_of(to) == 8 ? value : Number{.integer = wrapped(to, value.integer)};
}

constexpr int run_length = 128;
using Positions = std::array<int64_t, run_length>;

// Holds a column of registers for each instruction, so that the cost of decoding one is shared by a run of points.
class Machine {
 public:
  Machine(const Formula& formula, const Integers& shape, const FormulaContext& context)
      : formula_(formula), shape_(shape), context_(context), axes_(shape.size()), registers_(formula.code.size()) {
    for (const Instruction& step : formula.code)
      views_.push_back(step.accesses_memory() ? context.view_of(step.source) : HostView{});
  }

  void run(int64_t first, int count) {
    first_ = first;
    count_ = count;
    Integers index(shape_.size());
    for (size_t axis = shape_.size(); axis-- > 0; first /= shape_[axis]) index[axis] = first % shape_[axis];
    for (int lane = 0; lane < count; ++lane) {
      for (size_t axis = 0; axis < index.size(); ++axis) axes_[axis][lane] = index[axis];
      for (size_t axis = index.size(); axis-- > 0 && ++index[axis] == shape_[axis];) index[axis] = 0;
    }
    for (size_t n = 0; n < registers_.size(); ++n) execute(formula_.code[n], views_[n], registers_[n].data());
  }

  const Number* column(int instruction) const { return registers_[instruction].data(); }
  Fault fault = Fault::none;

 private:
  Positions values_of(const Atom& atom) const {
    if (atom.kind == Atom::axis) return axes_[atom.number];
    Positions values;
    if (atom.kind == Atom::symbol) {
      values.fill(context_.symbols[atom.number]);
    } else if (atom.kind == Atom::datum) {
      for (int lane = 0; lane < count_; ++lane) values[lane] = registers_[atom.number][lane].integer;
    } else {
      const Positions left = values_of(atom.left), right = values_of(atom.right);
      for (int lane = 0; lane < count_; ++lane) {
        values[lane] = atom.kind == Atom::minimum   ? std::min(left[lane], right[lane])
                       : atom.kind == Atom::maximum ? std::max(left[lane], right[lane])
                       : atom.kind == Atom::quotient
                           ? floor_quotient(left[lane], right[lane])
                           : left[lane] - floor_quotient(left[lane], right[lane]) * right[lane];
      }
    }
    return values;
  }

  Positions values_of(Expr value) const {
    Positions sums, products;
    std::fill_n(sums.begin(), count_, value.constant());
    for (const Term& term : value.terms()) {
      std::fill_n(products.begin(), count_, term.coefficient);
      for (const Atom* factor : term.factors) {
        const Positions values = values_of(*factor);
        for (int lane = 0; lane < count_; ++lane) products[lane] *= values[lane];
      }
      for (int lane = 0; lane < count_; ++lane) sums[lane] += products[lane];
    }
    return sums;
  }

  // The offset of each lane's element, or -1 where a guard fails.
  Positions offsets_of(const Instruction& step, const HostView& view) const {
    Positions offsets{};
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      const Positions positions = values_of(step.index[axis]);
      for (int lane = 0; lane < count_; ++lane) offsets[lane] = offsets[lane] * view.shape[axis] + positions[lane];
    }
    for (const Guard& guard : step.guards) {
      const Positions positions = values_of(guard.position), extents = values_of(guard.extent);
      for (int lane = 0; lane < count_; ++lane) {
        if (positions[lane] < 0 || positions[lane] >= extents[lane]) offsets[lane] = -1;
      }
    }
    return offsets;
  }

  void access(const Instruction& step, const HostView& view, Number* out) {
    const Positions offsets = offsets_of(step, view), extents = values_of(step.op == Op::bound ? step.index[0] : 0);
    const bool is_real = is_float(step.type);
    for (int lane = 0; lane < count_; ++lane) {
      const int64_t offset = offsets[lane];
      out[lane].integer = 0;
      if (offset < 0) continue;
      if (step.op == Op::inside) {
        out[lane].integer = 1;
      } else if (step.op == Op::load) {
        out[lane] = is_real ? Number{.real = read_real(view.type, view.data, offset)}
                            : Number{.integer = read_integer(view.type, view.data, offset)};
      } else if (const Number value = column(step.arguments[0])[lane]; step.op == Op::bound) {
        out[lane].integer = std::max<int64_t>(0, std::min(value.integer, extents[lane] - 1));
        if (value.integer < 0 || value.integer >= extents[lane]) fault = Fault::index_out_of_range;
      } else if (is_real) {
        write_real(view.type, view.data, offset, value.real);
      } else {
        write_integer(view.type, view.data, offset, value.integer);
      }
    }
  }

  void execute(const Instruction& step, const HostView& view, Number* out) {
    if (step.op == Op::constant) {
      std::fill_n(out, count_, is_float(step.type) ? Number{.real = step.real} : Number{.integer = step.integer});
    } else if (step.op == Op::position) {
      const Positions positions = values_of(step.index[0]);
      for (int lane = 0; lane < count_; ++lane) out[lane].integer = positions[lane];
    } else if (step.op == Op::result) {
      std::copy_n(context_.anchor_results[step.source].begin() + first_, count_, out);
    } else if (step.op <= Op::bound) {
      access(step, view, out);
    } else if (step.op == Op::select) {
      for (int lane = 0; lane < count_; ++lane) {
        out[lane] = column(step.arguments[column(step.arguments[0])[lane].integer != 0 ? 1 : 2])[lane];
      }
    } else {
      const Number *left = column(step.arguments[0]), *right = column(step.arguments[arity(step.op) - 1]);
      const Type operand_type = formula_.code[step.arguments[0]].type;
      for (int lane = 0; lane < count_; ++lane)
        out[lane] = compute(step.op, step.type, operand_type, left[lane], right[lane]);
    }
  }

  const Formula& formula_;
  const Integers& shape_;
  const FormulaContext& context_;
  std::vector<HostView> views_;
  std::vector<Positions> axes_;
  std::vector<std::array<Number, run_length>> registers_;
  int64_t first_ = 0;
  int count_ = 0;
};

}  // namespace

Number compute(Op op, Type type, Type operand_type, Number left, Number right) {
  if (op == Op::cast) return convert(type, operand_type, left);
  if (op == Op::bitcast) return reinterpret(type, operand_type, left);
  if (!is_float(operand_type)) {
    return {.integer = wrapped(type, compute_integer(op, is_signed(operand_type), left.integer, right.integer))};
  }
  if (op == Op::equal) return {.integer = left.real == right.real};
  if (op == Op::less) return {.integer = left.real < right.real};
  if (op == Op::less_equal) return {.integer = left.real <= right.real};
  return convert(type, f64, {.real = compute_real(op, left.real, right.real)});
}

Fault evaluate(const Formula& formula, const Integers& shape, const FormulaContext& context, const TakeResults& take) {
  Machine machine(formula, shape, context);
  std::vector<const Number*> results;
  results.reserve(formula.results.size());
  for (const int result : formula.results) results.push_back(machine.column(result));
  const int64_t points = element_count(shape), step = context.in_order ? 1 : run_length;
  for (int64_t first = 0; first < points; first += step) {
    const int count = static_cast<int>(std::min(step, points - first));
    machine.run(first, count);
    if (take) take(first, count, results);
  }
  return machine.fault;
}

}  // namespace marquet::core
