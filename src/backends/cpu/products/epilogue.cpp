#include "backends/cpu/products/epilogue.hpp"

#include <cmath>

#include "ir/scalar.hpp"

namespace marquet::core::cpu {
namespace {

// Follows a value through a formula for as long as it has one reader.
class Trail {
 public:
  explicit Trail(const Formula& formula)
      : code_(formula.code),
        results_(formula.results),
        at_(static_cast<int>(std::ranges::find(code_, Op::result, &Instruction::op) - code_.begin())) {}

  int at() const { return at_; }

  // `skipped` is passed over among the readers.
  const Instruction* reader() const {
    const auto reads = [&](const Instruction& step) {
      return &step != skipped && std::ranges::count(step.arguments, at_) > 0;
    };
    return std::ranges::count_if(code_, reads) == 1 && std::ranges::count(results_, at_) == 0
               ? &*std::ranges::find_if(code_, reads)
               : nullptr;
  }

  // If the reader is `op` and its other argument is acceptable, moves on to the reader and returns that argument.
  template <class Accept>
  std::optional<Instruction> take(Op op, Accept accept) {
    const Instruction* const step = reader();
    if (step == nullptr || step->op != op) return {};
    const Instruction& other = code_[step->arguments[step->arguments[0] == at_ ? 1 : 0]];
    if (!accept(other)) return {};
    at_ = static_cast<int>(step - code_.data());
    return other;
  }

  const Instruction* skipped = nullptr;

 private:
  const std::vector<Instruction>& code_;
  const std::vector<int>& results_;
  int at_;
};

bool is_number(const Instruction& step) { return step.op == Op::constant && !std::isnan(step.real); }

float take_number(Trail& trail, Op op, float otherwise) {
  const std::optional number = trail.take(op, is_number);
  return number ? static_cast<float>(number->real) : otherwise;
}

void take_clamp(Trail& trail, Finish& finish) {
  const int start = trail.at();
  finish.low = take_number(trail, Op::maximum, -HUGE_VALF);
  finish.high = take_number(trail, Op::minimum, HUGE_VALF);
  finish.clamps = trail.at() != start;
}

// Returns where x * clamp(x * slope + intercept) ends, if the trail is at its x.
std::optional<Trail> take_gate(const Formula& formula, Trail trail, Finish& finish) {
  const int x = trail.at();
  const auto last = std::ranges::find_if(formula.code.rbegin(), formula.code.rend(), [&](const Instruction& step) {
    return std::ranges::count(step.arguments, x) > 0;
  });
  if (last == formula.code.rend()) return {};
  trail.skipped = &*last;
  Finish gate{
      .is_gated = true, .slope = take_number(trail, Op::multiply, 1), .intercept = take_number(trail, Op::add, -0.0F)};
  take_clamp(trail, gate);
  trail.skipped = nullptr;
  if (!gate.clamps || trail.reader() != &*last ||
      !trail.take(Op::multiply, [&](const Instruction& step) { return &step == &formula.code[x]; }))
    return {};
  finish = gate;
  return trail;
}

}  // namespace

bool is_plain(const Instruction& access, const Shape& shape, Type type, std::span<const Type> types) {
  if (!access.accesses_memory() || types[access.source] != type || !access.guards.empty()) return false;
  const Expr offset = access.index[0];
  return !offset.uses_data() && (shape.back() == 1 || stride_along(offset, static_cast<int>(shape.size()) - 1) == 1);
}

bool is_per_column(const Instruction& access, const Shape& shape) {
  const uint64_t group_and_column = 1 | uint64_t{1} << (shape.size() - 1);
  return (access.index[0].axes() & ~group_and_column) == 0;
}

Access plain_access(const Instruction& access, const Shape& shape, const Binding& binding) {
  const Type type = binding.types[access.source];
  const Locator locator(access.index[0], {}, static_cast<int64_t>(size_of(type)), binding(shape), binding);
  // Treated as a store, it gives an entry for every row.
  return {type, access.source, locator, access.op == Op::store || locator.spread() != by_point};
}

EpilogueParts::EpilogueParts(const Formula& epilogue, const Shape& domain, std::span<const Type> types,
                             bool in_registers)
    : domain(domain), rest(epilogue) {
  if (in_registers) take_register_part(types);
  if (rest) tail = TailParts::of(*rest, domain, types);
  if (!tail) return;
  store = tail->store;
  rest.reset();
}

void EpilogueParts::take_register_part(std::span<const Type> types) {
  const Formula epilogue = *rest;
  const auto is_row = [&](const Instruction& step) {
    return step.op == Op::load && is_plain(step, domain, f32, types);
  };
  const auto is_bias = [&](const Instruction& step) { return is_row(step) && is_per_column(step, domain); };

  Trail sum(epilogue);
  const int start = sum.at();
  bias = sum.take(Op::add, is_bias);
  residual = sum.take(Op::add, is_row);
  const std::optional<Trail> gated = take_gate(epilogue, sum, clamp);
  if (!gated) take_clamp(sum, clamp);
  const Trail& trail = gated ? *gated : sum;

  const Instruction* const last = trail.reader();
  const int64_t stores = std::ranges::count(epilogue.code, Op::store, &Instruction::op);
  if (last != nullptr && stores == 1 && is_plain(*last, domain, f32, types)) store = *last;
  if (store || epilogue.results == std::vector{trail.at()}) {
    rest.reset();
  } else if (trail.at() != start) {
    rest->code[trail.at()] = epilogue.code[start];
    rest = rewritten(*rest, [](FormulaWriter&, const Instruction&) { return std::optional<Scalar>(); });
  }
}

Epilogue::Epilogue(const EpilogueParts& parts, const Binding& binding) : clamp_(parts.clamp) {
  const auto bind = [&](const std::optional<Instruction>& access) {
    return access ? std::optional(plain_access(*access, parts.domain, binding)) : std::nullopt;
  };
  bias_ = bind(parts.bias);
  residual_ = bind(parts.residual);
  store_ = bind(parts.store);
  if (parts.tail) {
    tail_ = parts.tail->numbers;
    tail_->run = binding.machine.kernels.tail;
    offsets_ = bind(parts.tail->offsets);
    scales_ = bind(parts.tail->scales);
    late_bias_ = bind(parts.tail->bias);
    addend_ = bind(parts.tail->addend);
  }
  if (parts.rest) rest_.emplace(*parts.rest, parts.domain, binding);
}

void Epilogue::look_ahead(const Tile& tile, Lookahead& lookahead, Context& context) const {
  if (rest_) rest_->look_ahead(tile, lookahead, context);
}

void Epilogue::look_ahead_directly(const Tile& tile, int64_t rows, Lookahead& lookahead, Context& context) const {
  for (const std::optional<Access>* access : {&residual_, &addend_, &store_}) {
    if (*access) (*access)->look_ahead({tile, rows}, lookahead, context);
  }
}

void Epilogue::direct(Product& product, const Tile& tile, Context& context) const {
  const Chunk chunk{tile, product.rows};
  const Strip first{tile.strips[0].row, 1};
  const auto columns = [&](const std::optional<Access>& access) {
    return access ? access->rows({{{&first, 1}, tile.columns}, 1}, {}, context).row<std::byte>(0) : nullptr;
  };
  if (clamp_.clamps) product.finish = clamp_;
  if (bias_) product.finish.bias = columns(bias_);
  if (tail_) {
    Tail& tail = *std::construct_at(context.scratch.take<Tail>(1), *tail_);
    tail.offsets = reinterpret_cast<const int32_t*>(columns(offsets_));
    tail.scales = reinterpret_cast<const float*>(columns(scales_));
    tail.bias = reinterpret_cast<const float*>(columns(late_bias_));
    if (addend_) tail.addend = addend_->rows(chunk, {}, context);
    product.tail = &tail;
  }
  if (residual_) product.finish.residual = residual_->rows(chunk, {}, context);
  if (store_) product.output = store_->rows(chunk, {}, context);
  product.prefetches_finish = store_.has_value();
}

}  // namespace marquet::core::cpu
