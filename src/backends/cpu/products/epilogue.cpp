#include "backends/cpu/products/epilogue.hpp"

#include <cstring>

namespace marquet::core::cpu {
namespace {

// Where each column lies, from the start that Access::rows gives a row of four-byte elements.
const int64_t* places_of(const Locator& locator, const Chunk& chunk, Scratch& scratch) {
  const std::span places(scratch.take<int64_t>(chunk.columns.count), chunk.columns.count);
  locator.columns(chunk, places.data(), scratch);
  for (int64_t n = std::ssize(places); n-- > 0;)
    places[n] = places[(locator.spread() & by_column) != 0 ? n : 0] - chunk.columns.first * 4;
  return places.data();
}

// One row of four-byte elements, side by side.
const std::byte* row_of(const Access& access, const Chunk& chunk, Context& context) {
  const auto* const start = access.rows(chunk, {}, context).row<std::byte>(0);
  if (access.is_direct()) return start;
  const int64_t* const places = places_of(*access.locator, chunk, context.scratch);
  std::byte* const gathered = context.scratch.take(chunk.columns.count * 4);
  for (int64_t n = 0; n < chunk.columns.count; ++n) std::memcpy(gathered + n * 4, start + places[n], 4);
  return gathered;
}

}  // namespace

bool is_regular(const Instruction& access, Type type, std::span<const Type> types) {
  return access.accesses_memory() && types[access.source] == type && access.guards.empty() &&
         !access.index[0].uses_data();
}

bool is_plain(const Instruction& access, const Shape& shape, Type type, std::span<const Type> types) {
  return is_regular(access, type, types) &&
         (shape.back() == 1 || stride_along(access.index[0], static_cast<int>(shape.size()) - 1) == 1);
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

std::optional<Access> floats_in_place(const Operand& operand, const Binding& binding) {
  const Instruction* const load = operand.formula.only_load();
  if (load == nullptr || !is_plain(*load, operand.shape, f32, binding.types)) return {};
  return plain_access(*load, operand.shape, binding);
}

EpilogueParts::EpilogueParts(const Formula& epilogue, const Shape& domain, std::span<const Type> types,
                             Multiplier multiplier)
    : domain(domain), tail(TailParts::of(epilogue, domain, types)) {
  if (!tail) rest = epilogue;
  if (!tail && multiplier >= Multiplier::bf16_tiles) tail.emplace();  // It only copies the sums out of the tiles.
  if (!tail) return;
  store = tail->store;
  if (multiplier > Multiplier::bf16_pairs) return;

  // A kernel with sums of floats in its registers takes what it can from the start of the tail.
  Tail& numbers = tail->numbers;
  if (numbers.sums != Tail::floats || tail->scales || numbers.factor != 1) return;
  bias = std::exchange(tail->bias, {});
  if (numbers.shift != 0 || numbers.function != Tail::identity || numbers.rounding || numbers.addends[0].decoding ||
      tail->addends[1]) {
    return;
  }
  residual = std::exchange(tail->addends[0], {});
  clamp = std::exchange(numbers.clamp, {});
  if (!store || is_plain(*store, domain, f32, types)) tail.reset();
}

Epilogue::Epilogue(const EpilogueParts& parts, const Binding& binding) : clamp_(parts.clamp) {
  const auto bind = [&](const std::optional<Instruction>& access) {
    return access ? std::optional(plain_access(*access, parts.domain, binding)) : std::nullopt;
  };
  bias_ = bind(parts.bias);
  residual_ = bind(parts.residual);
  store_ = bind(parts.store);
  if (parts.rest) rest_.emplace(*parts.rest, parts.domain, binding);
  if (!parts.tail) return;
  tail_ = parts.tail->numbers;
  tail_->run = binding.machine.kernels.tail;
  offsets_ = bind(parts.tail->offsets);
  scales_ = bind(parts.tail->scales);
  late_bias_ = bind(parts.tail->bias);
  std::ranges::transform(parts.tail->addends, addends_.begin(), bind);
}

void Epilogue::look_ahead(const Tile& tile, Lookahead& lookahead, Context& context) const {
  if (rest_) rest_->look_ahead(tile, lookahead, context);
}

void Epilogue::look_ahead_directly(const Tile& tile, int64_t rows, Lookahead& lookahead, Context& context) const {
  for (const std::optional<Access>* access : {&residual_, addends_.data(), &store_}) {
    if (*access) (*access)->look_ahead({tile, rows}, lookahead, context);
  }
}

void Epilogue::direct(Product& product, const Tile& tile, Context& context) const {
  const Chunk chunk{tile, product.rows};
  const Strip first{tile.strips[0].row, 1};
  const auto columns = [&](const std::optional<Access>& access) {
    return access ? row_of(*access, {{{&first, 1}, tile.columns}, 1}, context) : nullptr;
  };
  if (clamp_.clamps) product.finish = clamp_;
  if (bias_) product.finish.bias = columns(bias_);
  if (tail_) {
    Tail& tail = *std::construct_at(context.scratch.take<Tail>(1), *tail_);
    tail.offsets = reinterpret_cast<const int32_t*>(columns(offsets_));
    tail.scales = reinterpret_cast<const float*>(columns(scales_));
    tail.bias = reinterpret_cast<const float*>(columns(late_bias_));
    for (size_t n = 0; n < addends_.size(); ++n) {
      if (addends_[n]) tail.addends[n].rows = addends_[n]->rows(chunk, {}, context);
    }
    if (store_ && !store_->is_direct()) tail.places = places_of(*store_->locator, chunk, context.scratch);
    product.tail = &tail;
  }
  if (residual_) product.finish.residual = residual_->rows(chunk, {}, context);
  if (store_) product.output = store_->rows(chunk, {}, context);
  product.prefetches_finish = store_.has_value();
}

}  // namespace marquet::core::cpu
