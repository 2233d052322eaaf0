#include <cstring>

#include "backends/cpu/products/epilogue.hpp"
#include "backends/cpu/products/patch.hpp"
#include "backends/cpu/products/schedules.hpp"
#include "backends/cpu/simd/amx.hpp"
#include "ir/scalar.hpp"

namespace marquet::core::cpu {
namespace {

struct Direct {
  Node node;
  Factors factors;
  EpilogueParts epilogue;
  Operand input, weights;  // As Patch and Packer want them.
  bool is_planar = false;
  const std::byte* packed = nullptr;
  const int32_t* corrections = nullptr;  // What a flipped sign takes from each column's sum.

  bool is_depthwise() const { return factors.multiplier == Multiplier::per_lane; }
};

class DirectJob final : public Job {
 public:
  DirectJob(const Direct& direct, const Binding& binding)
      : direct_(direct),
        kernel_(direct.factors.kernel(binding.machine.kernels)),
        packer_(direct.weights, direct.factors, binding),
        panels_(packer_.panels()),
        channels_(binding(direct.node.as<Contraction>()->input.shape.back())),
        epilogue_(direct.epilogue, binding),
        tiling_(slides_of(direct.node, binding), workload(binding), binding),
        packed_bytes_(binding(direct.node.domain[0]) * panels_.group_bytes()) {
    const Factors& factors = direct.factors;
    const bool is_pointwise = tiling_.slides().size() == 1;
    if (is_pointwise && reads_in_place(binding)) {
      in_place_ = plain_access(direct.input.formula.result(), direct.input.shape, binding);
    } else {
      const int64_t point_bytes = direct.is_depthwise()                ? panels_.width * 4
                                  : is_pointwise && factors.on_tiles() ? panels_.depth * 4
                                                                       : channel_bytes();
      patch_.emplace(direct.input, Patch::Form{factors.input, point_bytes, direct.is_planar, factors.input == bf16},
                     tiling_, binding);
      for (size_t axis = 0; axis < tiling_.slides().size(); ++axis) {
        steps_[axis] = patch_->pitches()[axis] * tiling_.slides()[axis].stride;
      }
    }
    window_ = window_stretches();
    unfolds_ = factors.on_tiles() && !is_pointwise;
    cut_into_passes(factors.on_tiles() ? std::vector{Stretch{0, panels_.depth * 4}} : window_, binding.machine);
  }

  int64_t tasks() const override { return tiling_.tasks(); }

  void run(int64_t task, Context context) const override {
    const Tiling::Piece piece = tiling_[task];
    const int64_t rows = piece.box.points(), room = round_up(rows, amx_rows);
    const std::span strips = piece.box.strips(piece.group, tiling_.extents(), piece.box.size, context.scratch);
    const Rows input = prepare_input(piece, strips, context);
    const Matrix sums{context.scratch.take(room * panels_.width * 4), panels_.width * 4};
    const Rows sum_rows{sums.data, even_offsets(rows, sums.pitch, context.scratch)};

    for (int64_t panel = piece.panels.first; panel < piece.panels.end(); ++panel) {
      Context inner = context;
      const Tile tile{strips, panels_[panel]};
      if (direct_.is_depthwise()) patch_->compute(0, piece.box, tile.columns, input.base, inner);
      Product product{
          input, rows, tile.columns.count, {}, weights_of(piece.group, panel, inner), panels_.pitch(panel), sum_rows};
      for (const Pass& pass : passes_) {
        product.stretches = pass.stretches;
        const std::byte* const next = product.weights + pass.depth * product.pitch;
        if (direct_.packed != nullptr) product.upcoming = upcoming(next);
        if (&pass == &passes_.back()) epilogue_.direct(product, tile, inner);
        if (direct_.corrections != nullptr)
          product.finish.bias = &pass == passes_.data() ? corrections(piece.group, tile) : nullptr;
        kernel_(product);
        product.weights = next;
        product.earlier = sum_rows;
      }
      epilogue_.run_rest(tile, sums, inner);
    }
  }

 private:
  // A part of the sum whose weights stay in the cache while all rows go by.
  struct Pass {
    std::vector<Stretch> stretches;
    int64_t depth = 0;
  };

  int64_t channel_bytes() const { return round_up(channels_ * direct_.factors.input_bytes(), 4); }

  bool reads_in_place(const Binding& binding) const {
    const Factors& factors = direct_.factors;
    const Instruction* const load = direct_.input.formula.only_load();
    return load != nullptr && is_plain(*load, direct_.input.shape, factors.input, binding.types) &&
           channels_ % factors.per_lane() == 0 && !factors.on_tiles() && !direct_.is_depthwise();
  }

  Workload workload(const Binding& binding) const {
    const double vectors = static_cast<double>(divide_up(panels_.columns, panels_.lanes));
    const double speed = direct_.factors.on_tiles() ? 12 : direct_.is_depthwise() ? 1 : 2;
    return {.groups = binding(direct_.node.domain[0]),
            .panels = panels_.count,
            .cycles = vectors * (static_cast<double>(panels_.depth) / speed + (epilogue_.has_rest() ? 8 : 2)),
            .input_bytes = channel_bytes(),
            .input_cycles = static_cast<double>(channel_bytes()) / 16 + 1,
            .working_bytes = epilogue_.has_rest() ? panels_.width * 4 : 16,
            .weight_bytes = panels_.group_bytes() * (direct_.packed != nullptr ? 1 : 4),
            .fewest_points = direct_.factors.on_tiles() ? 64 : 16,
            .shares_input = !direct_.is_depthwise()};
  }

  // Where the factors of one output lie, from its window's first, in the order of the weights.
  std::vector<Stretch> window_stretches() const {
    if (!patch_) return {{0, channel_bytes()}};
    Box taps{static_cast<int>(tiling_.slides().size())};
    Coordinates pitches{};
    for (int axis = 0; axis < taps.rank; ++axis) {
      taps.size[axis] = tiling_.slides()[axis].taps;
      pitches[axis] = patch_->pitches()[axis] * tiling_.slides()[axis].dilation;
    }
    Scratch scratch = Scratch::of_this_thread();
    const std::span offsets(taps.offsets(pitches, scratch), taps.points());
    const int64_t length = direct_.is_planar || direct_.is_depthwise() ? 4 : channel_bytes();
    std::vector<Stretch> stretches;
    for (int64_t plane = 0; plane < (direct_.is_planar ? channels_ : 1); ++plane) {
      for (const int64_t offset : offsets) {
        const int64_t first = plane * patch_->channel_pitch() + offset;
        const bool continues = !stretches.empty() && stretches.back().last == first && !direct_.is_depthwise();
        (continues ? stretches.back() : stretches.emplace_back(Stretch{first, 0})).last = first + length;
      }
    }
    return stretches;
  }

  void cut_into_passes(const std::vector<Stretch>& stretches, const Machine& machine) {
    const int64_t deepest = std::max<int64_t>(16, machine.level2_bytes / 8 / (panels_.width * 4));
    const Cut cut(panels_.depth, divide_up(panels_.depth, deepest), 16);
    passes_.resize(1);
    for (Stretch rest : stretches) {
      while (rest.first != rest.last) {
        if (passes_.back().depth == cut[std::ssize(passes_) - 1].count) passes_.emplace_back();
        Pass& pass = passes_.back();
        const int64_t depth = std::min((rest.last - rest.first) / 4, cut[std::ssize(passes_) - 1].count - pass.depth);
        pass.stretches.push_back({rest.first, rest.first + depth * 4});
        pass.depth += depth;
        rest.first += depth * 4;
      }
    }
    upcoming_bytes_ = cut.largest() * panels_.width * 4;
  }

  Rows prepare_input(const Tiling::Piece& piece, std::span<const Strip> strips, Context& context) const {
    const int64_t rows = piece.box.points(), pitch = panels_.depth * 4;
    if (in_place_) return in_place_->rows({{strips, {0, channels_}}, rows}, {}, context);
    const bool is_ready = std::exchange(*context.kept, piece.number) == piece.number || direct_.is_depthwise();
    const int64_t spare = direct_.factors.on_tiles() ? amx_rows * pitch : 0;
    const Rows windows{context.scratch.take(patch_->bytes() + spare), piece.box.offsets(steps_, context.scratch)};
    if (!is_ready) patch_->compute(piece.group, piece.box, {0, channels_}, windows.base, context);
    if (!unfolds_) return windows;

    // Tiles are loaded from evenly spaced rows.
    const Rows unfolded{context.scratch.take(rows * pitch + spare), even_offsets(rows, pitch, context.scratch)};
    for (int64_t row = 0; row < rows && !is_ready; ++row) {
      auto* to = unfolded.row<std::byte>(row);
      std::memset(to + pitch - 64, 0, 64);
      for (const auto [first, last] : window_) to = std::copy_n(windows.row<std::byte>(row) + first, last - first, to);
    }
    return unfolded;
  }

  const std::byte* weights_of(int64_t group, int64_t panel, Context& context) const {
    if (direct_.packed != nullptr) return direct_.packed + panels_.offset(group, panel);
    std::byte* const weights = context.scratch.take(panels_.depth * panels_.pitch(panel));
    packer_.pack(group, panel, weights, context);
    return weights;
  }

  std::span<const std::byte> upcoming(const std::byte* next) const {
    const std::byte* const end = direct_.packed + packed_bytes_;
    if (next == end) next = direct_.packed;
    return {next, std::min(next + upcoming_bytes_, end)};
  }

  const std::byte* corrections(int64_t group, const Tile& tile) const {
    return reinterpret_cast<const std::byte*>(direct_.corrections + group * panels_.columns + tile.columns.first);
  }

  const Direct& direct_;
  ProductKernel kernel_;
  Packer packer_;
  const Panels& panels_;
  int64_t channels_;
  Epilogue epilogue_;
  Tiling tiling_;
  int64_t packed_bytes_, upcoming_bytes_ = 0;
  std::optional<Access> in_place_;
  std::optional<Patch> patch_;
  Coordinates steps_{};  // In the patch, from one output to the next.
  std::vector<Stretch> window_;
  std::vector<Pass> passes_;
  bool unfolds_ = false;
};

Operand converted_input(const Operand& input, Type type, bool flips_sign) {
  FormulaWriter writer;
  const Scalar value = writer.splice(input.formula, nullptr)[0];
  if (!flips_sign) return {input.shape, writer.finish(cast(value, register_type(type)))};
  return {input.shape, writer.finish(bitcast(value, type) ^ writer.integer(type, 128))};
}

void pack_weights(Direct& direct, bool flips_sign, const Loading& loading) {
  const Packer packer(direct.weights, direct.factors, loading.example);
  const Panels& panels = packer.panels();
  const int64_t groups = direct.weights.shape[0].constant();
  auto* const corrections =
      flips_sign ? reinterpret_cast<int32_t*>(loading.store.take(groups * panels.columns * 4)) : nullptr;
  std::byte* const packed = loading.store.take(groups * panels.group_bytes());
  for_each_panel(groups, panels, loading, [&](int64_t group, int64_t panel, const Context& context) {
    std::byte* const to = packed + panels.offset(group, panel);
    packer.pack(group, panel, to, context);
    if (!flips_sign) return;
    const Range columns = panels[panel];
    const uint32_t shift = direct.factors.input == u8 ? -128 : 128;
    auto* const sums = reinterpret_cast<uint32_t*>(corrections) + group * panels.columns + columns.first;
    for (int64_t step = 0; step < panels.depth; ++step) {
      const auto* quad = reinterpret_cast<const int8_t*>(to + step * panels.pitch(panel));
      for (int64_t n = 0; n < columns.count; ++n, quad += 4) sums[n] += shift * (quad[0] + quad[1] + quad[2] + quad[3]);
    }
  });
  direct.packed = packed;
  direct.corrections = corrections;
}

}  // namespace

Step direct_step(const Node& node, const Factors& factors, bool flips_sign, const Loading& loading) {
  constexpr std::array names{"f32 panels",         "depthwise",      "bf16 dot products", "16-bit dot products",
                             "8-bit dot products", "AMX bf16 tiles", "AMX 8-bit tiles"};
  const Contraction& contraction = *node.as<Contraction>();
  const int last = static_cast<int>(node.domain.size()) - 1;
  const bool in_registers = is_float(factors.input) && !factors.on_tiles();
  const auto direct = std::make_shared<Direct>(
      Direct{node, factors, EpilogueParts(node.epilogue, node.domain, loading.example.types, in_registers),
             converted_input(contraction.input, factors.input, flips_sign), contraction.weights});
  // A few planes are read as they lie, since transposing them would fill few lanes.
  direct->is_planar = factors.multiplier == Multiplier::f32 && last > 2 && contraction.weights.shape[last - 1] != 1 &&
                      loading.example(contraction.input.shape[last]) < 16 &&
                      load_step(contraction.input.formula, last - 1, loading) == 1;
  if (direct->is_planar) {
    direct->input = with_axis_moved(direct->input, last, 2);
    direct->weights = with_axis_moved(direct->weights, last, 2);
  }
  direct->weights = Packer::arrange(direct->weights, factors);

  Node at_run_time = node;
  if (loading.is_constant(contraction.weights)) {
    pack_weights(*direct, flips_sign, loading);
    at_run_time.as<Contraction>()->weights.formula = {};
  }
  return {names[static_cast<int>(factors.multiplier)],
          [direct](const Binding& binding) { return std::make_unique<DirectJob>(*direct, binding); },
          at_run_time.reads()};
}

}  // namespace marquet::core::cpu
