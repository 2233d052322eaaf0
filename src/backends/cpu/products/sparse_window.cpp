// A convolution whose windows lie largely in its border of zeros, as widely dilated ones do. Each tap is a product of
// its own, over just the outputs for which it meets the input, which is read where it lies.

#include <cstring>

#include "backends/cpu/products/grid.hpp"
#include "backends/cpu/products/layer.hpp"
#include "backends/cpu/products/schedules.hpp"

namespace marquet::core::cpu {
namespace {

// Those of some outputs for which a tap lies in the interior.
Range outputs_met(Range outputs, const Slide& slide, int64_t tap, const Grid& input, size_t axis) {
  const Range interior{input.interior.first[axis + 1], input.interior.size[axis + 1]};
  const auto first_reaching = [&](int64_t position) {
    return -floor_quotient(tap * slide.dilation - position, slide.stride);
  };
  const int64_t first = std::max(outputs.first, first_reaching(interior.first));
  return {first, std::max<int64_t>(0, std::min(outputs.end(), first_reaching(interior.end())) - first)};
}

class SparseWindowJob final : public Job {
 public:
  SparseWindowJob(const Layer& layer, const Binding& binding)
      : layer_(layer),
        kernel_(layer.factors.kernel(binding.machine.kernels)),
        multiplication_(layer, binding),
        slides_(slides_of(layer.node, binding)),
        input_(*Grid::of(layer.input, f32, binding)),
        tiling_(without_windows(slides_), multiplication_.workload(), binding) {
    for (const Slide& slide : slides_) taps_ *= slide.taps;
  }

  int64_t tasks() const override { return tiling_.tasks(); }

  std::span<const std::byte> first_weights(int64_t task) const override {
    const auto [group, panel] = tiling_.first_panel(task);
    return {multiplication_.first_weights(group, panel).data(), tap_bytes(panel)};
  }

  void run(int64_t task, Context context) const override {
    const Tiling::Piece piece = tiling_[task];
    const int64_t rows = piece.box.points(), pitch = multiplication_.panels().width * 4;
    const std::span strips = piece.box.strips(piece.group, tiling_.extents(), piece.box.size, context.scratch);
    const Matrix sums{context.scratch.take(rows * pitch), pitch};
    for (int64_t panel = piece.panels.first; panel < piece.panels.end(); ++panel) {
      std::memset(sums.data, 0, rows * pitch);
      for (int64_t tap = 0; tap < taps_; ++tap) add_tap(piece, panel, tap, sums, context);
      multiplication_.finish({piece.group, panel, strips, rows}, sums, context);
    }
  }

 private:
  static std::vector<Slide> without_windows(std::vector<Slide> slides) {
    for (Slide& slide : slides) slide = {slide.outputs, slide.outputs};
    return slides;
  }

  size_t tap_bytes(int64_t panel) const { return multiplication_.channels() * multiplication_.panels().pitch(panel); }

  void add_tap(const Tiling::Piece& piece, int64_t panel, int64_t tap, Matrix sums, Context context) const {
    const Coordinates sum_pitches = pitches_of(piece.box.size, piece.box.rank, sums.pitch);
    Box met{piece.box.rank};
    Coordinates steps{};
    int64_t start = input_.base + piece.group * input_.strides[0], rest = tap;
    for (int axis = met.rank; axis-- > 0; rest /= slides_[axis].taps) {
      const Slide& slide = slides_[axis];
      const Range range =
          outputs_met({piece.box.first[axis], piece.box.size[axis]}, slide, rest % slide.taps, input_, axis);
      if (range.count == 0) return;
      met.size[axis] = range.count;
      steps[axis] = input_.strides[axis + 1] * slide.stride;
      start += (range.first * slide.stride + rest % slide.taps * slide.dilation) * input_.strides[axis + 1];
      sums.data += (range.first - piece.box.first[axis]) * sum_pitches[axis];
    }
    const Panels& panels = multiplication_.panels();
    const Stretch channels{0, multiplication_.channel_bytes()};
    const std::byte* const weights = layer_.packed + panels.offset(piece.group, panel) + tap * tap_bytes(panel);
    const bool is_last = tap + 1 == taps_ && panel + 1 == piece.panels.end();
    const Rows input{context.buffers[input_.source] + start, met.offsets(steps, context.scratch)};
    const Rows output{sums.data, met.offsets(sum_pitches, context.scratch)};
    kernel_({input,
             met.points(),
             panels[panel].count,
             {&channels, 1},
             weights,
             panels.pitch(panel),
             output,
             output,
             {},
             is_last ? context.upcoming : std::span(weights + tap_bytes(panel), tap_bytes(panel))});
  }

  const Layer& layer_;
  ProductKernel kernel_;
  Multiplication multiplication_;
  std::vector<Slide> slides_;
  Grid input_;
  Tiling tiling_;
  int64_t taps_ = 1;
};

}  // namespace

bool has_sparse_window(const Node& node, const Loading& loading) {
  const Contraction& contraction = *node.as<Contraction>();
  const Operand& input = contraction.input;
  if (input.formula.only_load() == nullptr || input.formula.result().guards.empty() ||
      !loading.is_constant(contraction.weights))
    return false;
  const std::vector<Slide> slides = slides_of(node, loading.example);
  const std::optional grid = Grid::of(input, f32, loading.example);
  const int64_t channels = loading.example(input.shape.back());
  if (!grid || grid->conversion.kind != Conversion::of_words || slides.size() == 1 || channels < 64 ||
      grid->interior.size[slides.size() + 1] != channels || grid->interior.size[0] != loading.example(input.shape[0])) {
    return false;
  }
  double share = 1;
  for (size_t axis = 0; axis < slides.size(); ++axis) {
    const Slide& slide = slides[axis];
    int64_t met = 0;
    for (int64_t tap = 0; tap < slide.taps; ++tap)
      met += outputs_met({0, slide.outputs}, slide, tap, *grid, axis).count;
    share *= static_cast<double>(met) / static_cast<double>(slide.taps * slide.outputs);
  }
  return share < (float_multiplier(node, loading) == Multiplier::f32_pairs ? 0.8 : 0.92);
}

Step sparse_window_step(const Node& node, const Factors& factors, const Loading& loading) {
  const auto layer = std::make_shared<Layer>(node, factors, loading);
  return {"f32 panels, tap by tap",
          [layer](const Binding& binding) { return std::make_unique<SparseWindowJob>(*layer, binding); },
          layer->node.reads()};
}

}  // namespace marquet::core::cpu
