#include "backends/cpu/products/layer.hpp"

#include <mutex>

#include "ir/scalar.hpp"

namespace marquet::core::cpu {
namespace {

bool flips_sign(const Node& node, const Factors& factors) {
  return factors.input_bytes() == 1 && node.as<Contraction>()->input.type() != factors.input;
}

Operand converted_input(const Node& node, const Factors& factors) {
  const Operand& input = node.as<Contraction>()->input;
  FormulaWriter writer;
  const Scalar value = writer.splice(input.formula, nullptr)[0];
  return {input.shape,
          writer.finish(flips_sign(node, factors) ? bitcast(bitcast(value, u8) ^ writer.integer(u8, 128), factors.input)
                                                  : cast(value, register_type(factors.input)))};
}

// A few planes are read as they lie, since transposing them would fill few lanes.
bool suits_planes(const Node& node, const Factors& factors, const Loading& loading) {
  const Contraction& contraction = *node.as<Contraction>();
  const int last = static_cast<int>(node.domain.size()) - 1;
  if (last == 2 || !always_at_most(2, contraction.weights.shape[last - 1])) return false;
  // Narrow factors share a lane with their neighbours along the last axis.
  const bool fills_lanes =
      factors.multiplier == Multiplier::f32 || (!is_float(factors.input) && contraction.dilations.back() == 1);
  return fills_lanes && loading.example(contraction.input.shape[last]) < 16 &&
         load_step(contraction.input.formula, last - 1, loading) == 1;
}

const std::byte* sign_corrections(const Layer& layer, const Panels& panels, int64_t groups, const Loading& loading) {
  const uint32_t shift = layer.factors.input == u8 ? -128 : 128;
  return loading.keep(groups * panels.columns * 4, [&](std::byte* to) {
    for_each_panel(groups, panels, loading, [&](int64_t group, int64_t panel, const Context& /*context*/) {
      const Range columns = panels[panel];
      auto* const sums = reinterpret_cast<uint32_t*>(to) + group * panels.columns + columns.first;
      std::fill_n(sums, columns.count, 0);
      for (int64_t step = 0; step < panels.depth; ++step) {
        const auto* quad =
            reinterpret_cast<const int8_t*>(layer.packed + panels.offset(group, panel) + step * panels.pitch(panel));
        for (int64_t n = 0; n < columns.count; ++n, quad += 4)
          sums[n] += shift * (quad[0] + quad[1] + quad[2] + quad[3]);
      }
    });
  });
}

// The error of a paired sum follows the sizes of its whole row and column, and not those of its terms. The two are
// alike only if the weights are dense and heed every step, so there are no terms for other weights.
std::optional<std::vector<float>> pack_balanced(const Packer& packer, int64_t groups, std::byte* to,
                                                const Loading& loading) {
  const Panels& panels = packer.panels();
  const int64_t columns = round_up(panels.columns, panels.lanes);
  std::vector<float> terms(groups * columns * 2);
  Integers weighty(groups * panels.depth);
  bool can_pair = true;
  std::mutex mutex;
  for_each_panel(groups, panels, loading, [&](int64_t group, int64_t panel, Context context) {
    std::byte* const weights = to + panels.offset(group, panel);
    packer.pack(group, panel, weights, context);
    auto* const counts = context.scratch.take<int32_t>(panels.depth);
    std::fill_n(counts, panels.depth, 0);
    const bool is_dense = loading.example.machine.kernels.balance_columns(
        weights, panels.pitch(panel), panels.depth, &terms[(group * columns + panels[panel].first) * 2], counts);
    const std::scoped_lock lock(mutex);
    can_pair &= is_dense;
    int64_t* const totals = &weighty[group * panels.depth];
    std::transform(counts, counts + panels.depth, totals, totals, std::plus());
  });
  return can_pair && std::ranges::min(weighty) * 4 >= panels.columns ? std::optional(terms) : std::nullopt;
}

}  // namespace

Layer::Layer(const Node& contraction, const Factors& factors, const Loading& loading)
    : node(contraction),
      factors(factors),
      epilogue(node.epilogue, node.domain, loading.example.types, factors.multiplier),
      input(converted_input(node, factors)),
      weights(node.as<Contraction>()->weights),
      is_planar(suits_planes(node, factors, loading)) {
  if (const int last = static_cast<int>(node.domain.size()) - 1; is_planar) {
    input = with_axis_moved(input, last, 2);
    weights = with_axis_moved(weights, last, 2);
  }
  weights = Packer::arrange(weights, factors);
  if (!loading.is_constant(weights)) return;
  const Operand original = std::exchange(node.as<Contraction>()->weights, {node.as<Contraction>()->weights.shape, {}});
  if (factors.input == f32 && !is_depthwise()) nibbles = NibbleWeights::pack(original, factors, loading);
  std::optional<std::vector<float>> terms;
  const Packer packer(weights, factors, loading.example);
  const Panels& panels = packer.panels();
  const int64_t groups = weights.shape[0].constant();
  const auto pack = [&](std::byte* to) {
    if (factors.is_paired()) terms = pack_balanced(packer, groups, to, loading);
    if (terms) return;
    for_each_panel(groups, panels, loading, [&](int64_t group, int64_t panel, const Context& context) {
      packer.pack(group, panel, to + panels.offset(group, panel), context);
    });
  };
  if (!nibbles) packed = loading.keep(groups * panels.group_bytes(), pack);
  if (terms) {
    const auto copy = [&](std::byte* to) { std::ranges::copy(*terms, reinterpret_cast<float*>(to)); };
    column_terms = reinterpret_cast<const float*>(loading.keep(std::ssize(*terms) * 4, copy));
  } else if (factors.is_paired()) {
    this->factors.multiplier = Multiplier::f32;
  }
  if (flips_sign(node, factors)) corrections = sign_corrections(*this, panels, groups, loading);
}

Multiplication::Multiplication(const Layer& layer, const Binding& binding)
    : layer_(layer),
      kernels_(binding.machine.kernels),
      kernel_(layer.factors.kernel(binding.machine.kernels)),
      packer_(layer.weights, layer.factors, binding),
      epilogue_(layer.epilogue, binding),
      channels_(binding(layer.node.as<Contraction>()->input.shape.back())),
      has_few_rows_(binding(layer.node.domain[1]) <= 4),
      depths_(panels().depth,
              layer.factors.on_tiles() ? 1
                                       : divide_up(panels().depth * kernels_.panel_vectors * kernels_.lanes * 4,
                                                   binding.machine.level2_bytes / 8),
              layer.factors.is_paired() ? 48 : 16) {
  const auto vectors = static_cast<double>(divide_up(panels().columns, panels().lanes));
  const double speed = layer.factors.on_tiles() ? 12 : layer.is_depthwise() ? 1.5 : layer.factors.is_paired() ? 2.7 : 2;
  workload_ = {.groups = binding(layer.node.domain[0]),
               .panels = panels().count,
               .cycles = vectors * (static_cast<double>(panels().depth) / speed +
                                    (epilogue_.has_rest() || epilogue_.has_tail() ? 8 : 2)),
               .input_bytes = channel_bytes(),
               .input_cycles = static_cast<double>(channels_ * size_of(layer.input.type())) / 16 + 1,
               .working_bytes = epilogue_.has_rest() ? panels().width * 4 : 16,
               .weight_bytes = panels().group_bytes() * (layer.packed != nullptr || layer.nibbles ? 1 : 4),
               .fewest_points = layer.factors.on_tiles() ? 64 : 16,
               .shares_input = !layer.is_depthwise()};
  if (layer.factors.is_paired()) {
    workload_.input_cycles += static_cast<double>(panels().depth) * 0.75;
    workload_.input_bytes = std::max(workload_.input_bytes, panels().depth * 4);
  }
  window_ = {{0, panels().depth * 4}};
  cut_passes(window_);
}

void Multiplication::set_window(const std::vector<Stretch>& stretches) {
  window_ = stretches;
  if (!layer_.factors.is_paired()) cut_passes(window_);
}

Multiplication::Input Multiplication::input(int64_t rows, bool is_ready, Context& context,
                                            const std::function<Rows(Context&)>& find) const {
  if (!layer_.factors.is_paired()) return {find(context)};
  // The copies are placed first, where no passing use of the memory reaches them.
  const int64_t room = round_up(rows, 4), pitch = (round_up(panels().depth * 4, 64) + 64) | 64;
  const Rows balanced{context.scratch.take(room * pitch), even_offsets(room, pitch, context.scratch)};
  auto* const terms = context.scratch.take<RowTerms>(room);
  bool& is_paired = *context.scratch.take<bool>(1);
  if (Context inner = context; !is_ready)
    is_paired = kernels_.balance_rows(find(inner), window_, rows, balanced, terms);
  return {balanced, {is_paired, terms}};
}

void Multiplication::cut_passes(const std::vector<Stretch>& stretches) {
  passes_.assign(1, {});
  for (Stretch rest : stretches) {
    while (rest.first != rest.last) {
      if (passes_.back().depth == depths_[passes() - 1].count) passes_.emplace_back();
      Pass& pass = passes_.back();
      const int64_t depth = std::min((rest.last - rest.first) / 4, depths_[passes() - 1].count - pass.depth);
      pass.stretches.push_back({rest.first, rest.first + depth * 4});
      pass.depth += depth;
      rest.first += depth * 4;
    }
  }
}

const std::byte* Multiplication::weights_of(const Rectangle& rectangle, Context& context) const {
  if (layer_.packed != nullptr) return layer_.packed + panels().offset(rectangle.group, rectangle.panel);
  std::byte* const weights = context.scratch.take(panels().depth * panels().pitch(rectangle.panel));
  if (layer_.nibbles) {
    kernels_.widen_nibbles(layer_.nibbles->panel(panels(), rectangle.panel), weights);
  } else {
    packer_.pack(rectangle.group, rectangle.panel, weights, context);
  }
  return weights;
}

std::span<const std::byte> Multiplication::first_weights(int64_t group, int64_t panel) const {
  if (layer_.packed == nullptr) return {};
  return {layer_.packed + panels().offset(group, panel), static_cast<size_t>(depths_[0].count * panels().pitch(panel))};
}

void Multiplication::finish(const Rectangle& rectangle, Matrix sums, Context context) const {
  const Tile tile{rectangle.strips, panels()[rectangle.panel]};
  const Rows rows = rows_of(sums, tile.strips, rectangle.rows, context.scratch);
  Product nothing_more{rows, rectangle.rows, tile.columns.count, {}, nullptr, 0, rows, rows};
  epilogue_.direct(nothing_more, tile, context);
  kernel_(nothing_more);
  epilogue_.run_rest(tile, sums, context);
}

void Multiplication::run(const Rectangle& rectangle, const Input& input, Matrix sums, Lookahead* lookahead,
                         Context context) const {
  // A few rows unpack 4-bit weights in registers. More rows share the work of unpacking a panel.
  if (layer_.nibbles && has_few_rows_) {
    for (int64_t row = 0; row < rectangle.rows; ++row) {
      kernels_.multiply_nibbles(layer_.nibbles->panel(panels(), rectangle.panel), input.rows.row<float>(row),
                                reinterpret_cast<float*>(sums.data + row * sums.pitch));
    }
    return finish(rectangle, sums, context);
  }
  const Tile tile{rectangle.strips, panels()[rectangle.panel]};
  const bool needs_sums = !epilogue_.stores() || passes() > 1;
  const Rows sum_rows = needs_sums ? rows_of(sums, tile.strips, rectangle.rows, context.scratch) : Rows();
  Product product{input.rows,
                  rectangle.rows,
                  tile.columns.count,
                  {},
                  weights_of(rectangle, context),
                  panels().pitch(rectangle.panel),
                  sum_rows};
  product.lookahead = lookahead;
  product.pairing = input.pairing;
  if (layer_.corrections != nullptr)
    product.finish.bias = layer_.corrections + (rectangle.group * panels().columns + tile.columns.first) * 4;
  for (const Pass& pass : passes_) {
    product.stretches = pass.stretches;
    const std::byte* const next = product.weights + pass.depth * product.pitch;
    if (&pass != &passes_.back()) {
      product.upcoming = {next, static_cast<size_t>((&pass)[1].depth * product.pitch)};
    } else {
      product.upcoming = context.upcoming;
      epilogue_.direct(product, tile, context);
      if (layer_.column_terms != nullptr) {
        const int64_t column = rectangle.group * round_up(panels().columns, panels().lanes) + tile.columns.first;
        product.pairing.columns = layer_.column_terms + 2 * column;
      }
    }
    kernel_(product);
    product.weights = next;
    product.earlier = sum_rows;
    product.finish = {};
  }
  epilogue_.run_rest(tile, sums, context);
}

}  // namespace marquet::core::cpu
