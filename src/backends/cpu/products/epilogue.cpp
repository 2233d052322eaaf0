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
        at_(static_cast<int>(std::ranges::find(code_, Op::result, &Instruction::op) - code_.begin())) {}

  int at() const { return at_; }

  const Instruction* reader() const {
    const auto reads = [&](const Instruction& step) { return std::ranges::count(step.arguments, at_) > 0; };
    return std::ranges::count_if(code_, reads) == 1 ? &*std::ranges::find_if(code_, reads) : nullptr;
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

 private:
  const std::vector<Instruction>& code_;
  int at_;
};

}  // namespace

bool is_plain(const Instruction& access, const Shape& shape, Type type, std::span<const Type> types) {
  if (!access.accesses_memory() || types[access.source] != type || !access.guards.empty()) return false;
  const Expr offset = access.index[0];
  return !offset.uses_data() && (shape.back() == 1 || stride_along(offset, static_cast<int>(shape.size()) - 1) == 1);
}

Access plain_access(const Instruction& access, const Shape& shape, const Binding& binding) {
  const Type type = binding.types[access.source];
  // Treated as a store, it gives an entry for every row.
  return {type, access.source,
          Locator(access.index[0], {}, static_cast<int64_t>(size_of(type)), binding(shape), binding.symbols), true};
}

EpilogueParts::EpilogueParts(const Formula& epilogue, const Shape& domain, std::span<const Type> types,
                             bool in_registers)
    : domain(domain), rest(epilogue) {
  if (!in_registers) return;
  const uint64_t group_and_column = 1 | uint64_t{1} << (domain.size() - 1);
  const auto is_row = [&](const Instruction& step) {
    return step.op == Op::load && is_plain(step, domain, f32, types);
  };
  const auto is_bias = [&](const Instruction& step) {
    return is_row(step) && (step.index[0].axes() & ~group_and_column) == 0;
  };
  const auto is_number = [](const Instruction& step) { return step.op == Op::constant && !std::isnan(step.real); };

  Trail trail(epilogue);
  const int start = trail.at();
  bias = trail.take(Op::add, is_bias);
  residual = trail.take(Op::add, is_row);
  const std::optional low = trail.take(Op::maximum, is_number), high = trail.take(Op::minimum, is_number);
  clamp = {.clamps = low || high,
           .low = low ? static_cast<float>(low->real) : -HUGE_VALF,
           .high = high ? static_cast<float>(high->real) : HUGE_VALF};

  const Instruction* const last = trail.reader();
  if (last != nullptr && std::ranges::count(epilogue.code, Op::store, &Instruction::op) == 1 &&
      is_plain(*last, domain, f32, types)) {
    store = *last;
  } else if (trail.at() != start) {
    rest.code[trail.at()] = epilogue.code[start];
    rest = rewritten(rest, [](FormulaWriter&, const Instruction&) { return std::optional<Scalar>(); });
  }
}

Epilogue::Epilogue(const EpilogueParts& parts, const Binding& binding) : clamp_(parts.clamp) {
  if (parts.bias) bias_ = plain_access(*parts.bias, parts.domain, binding);
  if (parts.residual) residual_ = plain_access(*parts.residual, parts.domain, binding);
  if (parts.store) store_ = plain_access(*parts.store, parts.domain, binding);
  if (!parts.store) rest_.emplace(parts.rest, parts.domain, binding);
}

void Epilogue::direct(Product& product, const Tile& tile, Context& context) const {
  const Chunk chunk{tile, product.rows};
  const Strip first{tile.strips[0].row, 1};
  product.finish = clamp_;
  if (bias_) product.finish.bias = bias_->rows({{{&first, 1}, tile.columns}, 1}, {}, context).row<std::byte>(0);
  if (residual_) product.finish.residual = residual_->rows(chunk, {}, context);
  if (store_) product.output = store_->rows(chunk, {}, context);
}

}  // namespace marquet::core::cpu
