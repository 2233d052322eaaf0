#include <cstring>

#include "backends/cpu/products/layer.hpp"
#include "backends/cpu/products/patch.hpp"
#include "backends/cpu/products/schedules.hpp"
#include "backends/cpu/simd/amx.hpp"

namespace marquet::core::cpu {
namespace {

class DirectJob final : public Job {
 public:
  DirectJob(const Layer& layer, const Binding& binding)
      : layer_(layer),
        multiplication_(layer, binding),
        tiling_(slides_of(layer.node, binding), multiplication_.workload(), binding) {
    const Factors& factors = layer.factors;
    const bool is_pointwise = tiling_.slides().size() == 1;
    if (is_pointwise && read_in_place(binding)) return;
    const Panels& panels = multiplication_.panels();
    const int64_t point_bytes = layer.is_depthwise()                 ? panels.width * 4
                                : is_pointwise && factors.on_tiles() ? panels.depth * 4
                                                                     : multiplication_.channel_bytes();
    patch_.emplace(layer.input, Patch::Form{factors.input, point_bytes, layer.is_planar}, tiling_, binding);
    window_ = layer.is_depthwise() ? patch_->taps(layer.group_size()) : patch_->window(multiplication_.channels());
    if (factors.on_tiles() && is_pointwise) window_ = {{0, panels.depth * 4}};
    unfolds_ = factors.on_tiles() && !is_pointwise && (layer.is_planar || point_bytes % 64 != 0);
    if (!unfolds_) multiplication_.set_window(window_);
  }

  int64_t tasks() const override { return tiling_.tasks(); }

  std::span<const std::byte> first_weights(int64_t task) const override {
    const auto [group, panel] = tiling_.first_panel(task);
    return multiplication_.first_weights(group, panel);
  }

  void run(int64_t task, Context context) const override {
    const Tiling::Piece piece = tiling_[task];
    const Panels& panels = multiplication_.panels();
    const int64_t rows = piece.box.points();
    const std::span strips = piece.box.strips(piece.group, tiling_.extents(), piece.box.size, context.scratch);
    const bool is_ready = std::exchange(*context.kept, piece.number) == piece.number || layer_.is_depthwise();
    const Multiplication::Input input = multiplication_.input(
        rows, is_ready, context, [&](Context& inner) { return prepare_input(piece, strips, is_ready, inner); });
    const Matrix sums{context.scratch.take(rows * panels.width * 4), panels.width * 4};

    Lookahead lookahead;
    multiplication_.epilogue().look_ahead({strips, panels.columns_of(piece.panels)}, lookahead, context);
    if (const std::optional next = tiling_.next_box(task)) look_ahead(*next, lookahead, context);
    lookahead.pace(rows * piece.panels.count * multiplication_.passes());
    const std::span after_task = context.upcoming;
    for (int64_t panel = piece.panels.first; panel < piece.panels.end(); ++panel) {
      context.upcoming =
          panel + 1 < piece.panels.end() ? multiplication_.first_weights(piece.group, panel + 1) : after_task;
      if (layer_.is_depthwise()) patch_->compute(0, piece.box, panels[panel], input.rows.base, context);
      multiplication_.run({piece.group, panel, strips, rows}, input, sums, &lookahead, context);
    }
  }

 private:
  Range all_channels() const { return {0, multiplication_.channels()}; }

  // The channels may lie in several long stretches, as attention's heads do.
  bool read_in_place(const Binding& binding) {
    const Factors& factors = layer_.factors;
    const Instruction* const load = layer_.input.formula.only_load();
    if (load == nullptr || binding.types[load->source] != factors.input || !load->guards.empty() ||
        factors.on_tiles() || layer_.is_depthwise())
      return false;
    Access access = plain_access(*load, layer_.input.shape, binding);
    if (access.locator->is_irregular()) return false;
    Integers offsets(multiplication_.channels());
    access.locator->columns({{{}, all_channels()}, 1}, offsets.data(), Scratch::of_this_thread());
    std::vector<Stretch> stretches;
    for (const int64_t offset : offsets) {
      if (stretches.empty() || stretches.back().last != offset) stretches.push_back({offset, offset});
      stretches.back().last += factors.input_bytes();
    }
    const auto is_ragged = [](Stretch stretch) { return (stretch.last - stretch.first) % 4 != 0; };
    if ((stretches.size() - 1) * 16 > offsets.size() || std::ranges::any_of(stretches, is_ragged)) return false;
    multiplication_.set_window(stretches);
    in_place_ = std::move(access);
    return true;
  }

  void look_ahead(const Tiling::Piece& next, Lookahead& lookahead, Context& context) const {
    if (patch_) {
      const Range channels = layer_.is_depthwise() ? multiplication_.panels().columns_of(next.panels) : all_channels();
      return patch_->look_ahead(next.group, next.box, channels, lookahead, context);
    }
    const std::span strips = next.box.strips(next.group, tiling_.extents(), next.box.size, context.scratch);
    in_place_->look_ahead({{strips, all_channels()}, next.box.points()}, lookahead, context);
  }

  Rows prepare_input(const Tiling::Piece& piece, std::span<const Strip> strips, bool is_ready, Context& context) const {
    const int64_t rows = piece.box.points(), pitch = multiplication_.panels().depth * 4;
    if (in_place_) return in_place_->rows({{strips, all_channels()}, rows}, {}, context);
    const int64_t* const offsets = piece.box.offsets(patch_->steps(), context.scratch);
    // A tile of rows may reach beyond the last.
    const int64_t spare = layer_.factors.on_tiles() ? amx_rows * std::max(pitch, rows > 1 ? offsets[1] : 0) : 0;
    const Rows windows{context.scratch.take(patch_->bytes() + spare), offsets};
    if (!is_ready) patch_->compute(piece.group, piece.box, all_channels(), windows.base, context);
    if (!unfolds_) return windows;

    // Tiles take whole cache lines of each row.
    const Rows unfolded{context.scratch.take(rows * pitch + spare), even_offsets(rows, pitch, context.scratch)};
    for (int64_t row = 0; row < rows && !is_ready; ++row) {
      auto* to = unfolded.row<std::byte>(row);
      std::memset(to + pitch - 64, 0, 64);
      for (const auto [first, last] : window_) to = std::copy_n(windows.row<std::byte>(row) + first, last - first, to);
    }
    return unfolded;
  }

  const Layer& layer_;
  Multiplication multiplication_;
  Tiling tiling_;
  std::optional<Access> in_place_;
  std::optional<Patch> patch_;
  std::vector<Stretch> window_;
  bool unfolds_ = false;
};

}  // namespace

Step direct_step(const Node& node, const Factors& factors, const Loading& loading) {
  constexpr std::array names{"f32 panels",         "depthwise",         "small groups",
                             "f32 pairs",          "bf16 dot products", "16-bit dot products",
                             "8-bit dot products", "AMX bf16 tiles",    "AMX 8-bit tiles"};
  const auto layer = std::make_shared<Layer>(node, factors, loading);
  return {layer->nibbles ? "4-bit weights" : names[static_cast<int>(layer->factors.multiplier)],
          [layer](const Binding& binding) { return std::make_unique<DirectJob>(*layer, binding); },
          layer->node.reads()};
}

}  // namespace marquet::core::cpu
