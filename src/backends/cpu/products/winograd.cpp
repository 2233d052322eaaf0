// Winograd's minimal filtering along the last two axes. Any axes before them keep their ordinary taps.

#include <cmath>
#include <cstring>

#include "backends/cpu/products/epilogue.hpp"
#include "backends/cpu/products/patch.hpp"
#include "backends/cpu/products/schedules.hpp"

namespace marquet::core::cpu {
namespace {

struct Winograd {
  Node node;
  int64_t side;
  // Each panel holds its weights for one point of the transformed tile after another.
  Panels panels;
  const std::byte* packed;
  EpilogueParts epilogue;

  int64_t points() const { return (side + 2) * (side + 2); }
};

class WinogradJob final : public Job {
 public:
  WinogradJob(const Winograd& winograd, const Binding& binding)
      : winograd_(winograd),
        panels_(winograd.panels),
        kernels_(binding.machine.kernels),
        channels_(binding(input().shape.back())),
        point_bytes_(round_up(channels_, kernels_.lanes) * 4),
        tiling_(slides(binding), workload(binding), binding),
        patch_(input(), {f32, point_bytes_}, tiling_, binding),
        epilogue_(winograd.epilogue, binding),
        rank_(static_cast<int>(tiling_.slides().size())) {
    Coordinates room = tiles_read({rank_, {}, tiling_.room()}).size;
    tile_pitches_ = pitches_of(room, rank_, point_bytes_);
    plane_bytes_ = staggered(tile_pitches_[0] * room[0]);

    Box taps{rank_};
    Coordinates tap_pitches{};
    for (int axis = 0; axis < rank_; ++axis) {
      const Slide& slide = tiling_.slides()[axis];
      taps.size[axis] = is_transformed(axis) ? 1 : slide.taps;
      tap_pitches[axis] = tile_pitches_[axis] * slide.dilation;
      tile_steps_[axis] = tile_pitches_[axis] * slide.stride;
      patch_steps_[axis] = patch_.pitches()[axis] * slide.unit;
    }
    Scratch scratch = Scratch::of_this_thread();
    for (const int64_t first : std::span(taps.offsets(tap_pitches, scratch), taps.points())) {
      stretches_.push_back({first, first + channels_ * 4});
    }
    const std::vector<Stretch> window = patch_.taps();
    for (size_t tap = 0; tap < 9; ++tap) {
      for (size_t n = tap; n < window.size(); n += 9)
        direct_window_.push_back({window[n].first, window[n].first + channels_ * 4});
    }
  }

  int64_t tasks() const override { return tiling_.tasks(); }

  std::span<const std::byte> first_weights(int64_t task) const override {
    const auto [group, panel] = tiling_.first_panel(task);
    return weights_of(group, panel);
  }

  void run(int64_t task, Context context) const override {
    const Tiling::Piece piece = tiling_[task];
    std::byte* const transformed = context.scratch.take(winograd_.points() * plane_bytes_);
    if (std::exchange(*context.kept, piece.number) != piece.number) transform_input(piece, transformed, context);

    Box tiles = piece.box;
    for (const int axis : {rank_ - 2, rank_ - 1}) tiles.size[axis] = divide_up(tiles.size[axis], winograd_.side);
    const Rows input{transformed, tiles.offsets(tile_steps_, context.scratch)};
    Lookahead lookahead;
    const Tile outputs{piece.box.strips(piece.group, tiling_.extents(), piece.box.size, context.scratch),
                       panels_.columns_of(piece.panels)};
    epilogue_.look_ahead(outputs, lookahead, context);
    epilogue_.look_ahead_directly(outputs, piece.box.points(), lookahead, context);
    if (const std::optional next = tiling_.next_box(task))
      patch_.look_ahead(next->group, next->box, {0, channels_}, lookahead, context);
    lookahead.pace(tiles.points() * winograd_.points() * piece.panels.count);
    for (int64_t panel = piece.panels.first; panel < piece.panels.end(); ++panel) {
      Context inner = context;
      if (panel + 1 < piece.panels.end()) inner.upcoming = weights_of(piece.group, panel + 1);
      const Matrix planes =
          multiply(input, tiles.points(), weights_of(piece.group, panel), panels_.pitch(panel), lookahead, inner);
      if (!finish(piece, tiles, panel, planes, inner)) convolve_directly(piece, panel, context);
    }
  }

 private:
  // An odd number of cache lines keeps the points of a tile in different sets.
  static int64_t staggered(int64_t bytes) { return round_up(bytes, 64) | 64; }

  const Operand& input() const { return winograd_.node.as<Contraction>()->input; }
  bool is_transformed(int axis) const { return axis >= rank_ - 2; }

  std::vector<Slide> slides(const Binding& binding) const {
    std::vector<Slide> all = slides_of(winograd_.node, binding);
    all.back().unit = all[all.size() - 2].unit = winograd_.side;
    return all;
  }

  Workload workload(const Binding& binding) const {
    const int64_t area = winograd_.side * winograd_.side;
    const double vectors = static_cast<double>(divide_up(panels_.columns, panels_.lanes));
    return {.groups = binding(winograd_.node.domain[0]),
            .panels = panels_.count,
            .cycles = vectors * (static_cast<double>(panels_.depth) / static_cast<double>(2 * area) + 12),
            .input_bytes = point_bytes_ * winograd_.points() / area,
            .input_cycles = static_cast<double>(point_bytes_) / 6,
            .working_bytes = panels_.width * 4 * winograd_.points() / area,
            .weight_bytes = panels_.group_bytes(),
            .fewest_points = 16 * area};
  }

  // The input tiles that a box of outputs reads.
  Box tiles_read(Box box) const {
    for (int axis = 0; axis < rank_; ++axis) {
      box.size[axis] = is_transformed(axis) ? divide_up(box.size[axis], winograd_.side)
                                            : tiling_.slides()[axis].reach(box.size[axis]);
    }
    return box;
  }

  void transform_input(const Tiling::Piece& piece, std::byte* to, Context context) const {
    std::byte* const patch = context.scratch.take(patch_.bytes());
    patch_.compute(piece.group, piece.box, {0, channels_}, patch, context);
    const WinogradTransform transform = kernels_.winograd_input(winograd_.side);
    const Box tiles = tiles_read(piece.box);
    const int last = rank_ - 1;
    tiles.for_each_line(patch_steps_, tile_pitches_, [&](int64_t source, int64_t target) {
      for (int64_t n = 0; n < tiles.size[last]; ++n, source += patch_steps_[last], target += point_bytes_) {
        transform({patch + source, patch_.pitches()[last - 1], point_bytes_},
                  {to + target, plane_bytes_ * (winograd_.side + 2), plane_bytes_}, point_bytes_ / 4 / kernels_.lanes);
      }
    });
  }

  // Those for the first point of a tile.
  std::span<const std::byte> weights_of(int64_t group, int64_t panel) const {
    return {winograd_.packed + panels_.offset(group, panel),
            static_cast<size_t>(panels_.depth / winograd_.points() * panels_.pitch(panel))};
  }

  // Gives a plane of sums for each point of a tile.
  Matrix multiply(Rows input, int64_t tiles, std::span<const std::byte> weights, int64_t pitch, Lookahead& lookahead,
                  Context& context) const {
    Scratch& scratch = context.scratch;
    const int64_t plane = staggered(tiles * pitch);
    const Rows sums{scratch.take(winograd_.points() * plane), even_offsets(tiles, pitch, scratch)};
    const ProductKernel kernel = kernels_.product(Multiplier::f32);
    Product product{input, tiles, pitch / 4, stretches_, weights.data(), pitch, sums};
    product.lookahead = &lookahead;
    for (int64_t point = 0; point < winograd_.points(); ++point) {
      product.upcoming = point + 1 < winograd_.points() ? std::span(product.weights + weights.size(), weights.size())
                                                        : context.upcoming;
      kernel(product);
      product.input.base += plane_bytes_;
      product.output.base += plane;
      product.weights += weights.size();
    }
    return {sums.base, plane};
  }

  // Works on one line of tiles at a time, which stays in the first cache. Tells whether all sums were finite.
  bool finish(const Tiling::Piece& piece, const Box& tiles, int64_t panel, Matrix planes, Context context) const {
    const WinogradOutput transform = kernels_.winograd_output(winograd_.side);
    const int64_t side = winograd_.side, pitch = panels_.pitch(panel), last = rank_ - 1, length = tiles.size[last];
    const Matrix sums{context.scratch.take(side * side * length * pitch), pitch};
    const Rows sum_rows{sums.data, even_offsets(side * side * length, pitch, context.scratch)};
    Coordinates steps = pitches_of(tiling_.extents(), rank_), down{};
    int64_t start = piece.group * steps[0] * tiling_.extents()[0];
    for (int axis = 0; axis < rank_; ++axis) start += piece.box.first[axis] * steps[axis];
    const int64_t width = steps[last - 1];
    steps[last - 1] *= side;
    down[last - 1] = side;
    bool is_finite = true;
    tiles.for_each_line(steps, down, [&](int64_t row, int64_t top) {
      Context inner = context;
      std::array<Strip, 4> strips{};
      const int64_t height = std::min(side, piece.box.size[last - 1] - top), count = piece.box.size[last];
      for (int64_t y = 0; y < height; ++y) strips[y] = {start + row + y * width, count, y * count};
      const Tile tile{std::span(strips).first(height), panels_[panel]};
      Product line{.rows = height * count, .columns = tile.columns.count, .pitch = pitch};
      if (!epilogue_.stores()) line.output = sum_rows;
      epilogue_.direct(line, tile, inner);
      Product before_tail = line;
      if (line.tail != nullptr) before_tail.output = sum_rows;
      is_finite &= transform({planes.data, planes.pitch * (side + 2), planes.pitch}, before_tail, count);
      if (line.tail != nullptr) line.tail->run(line, sums, 0, line.rows, 0, line.columns);
      planes.data += length * pitch;
      epilogue_.run_rest(tile, sums, inner);
    });
    return is_finite;
  }

  // The transforms would spread an infinity or a NaN over a whole tile, and not only over the windows that hold it.
  void convolve_directly(const Tiling::Piece& piece, int64_t panel, Context context) const {
    const int64_t pitch = panels_.pitch(panel), plane = panels_.depth / winograd_.points() * pitch,
                  rows = piece.box.points();
    std::byte* const weights = context.scratch.take(9 * plane);
    auto* const transformed = const_cast<std::byte*>(winograd_.packed) + panels_.offset(piece.group, panel);
    kernels_.winograd_taps(winograd_.side)({transformed, (winograd_.side + 2) * plane, plane},
                                           {weights, 3 * plane, plane}, plane / 4 / kernels_.lanes);
    const Rows windows{context.scratch.take(patch_.bytes()), piece.box.offsets(patch_.steps(), context.scratch)};
    patch_.compute(piece.group, piece.box, {0, channels_}, windows.base, context);
    const Matrix sums{context.scratch.take(rows * pitch), pitch};
    const Rows output{sums.data, even_offsets(rows, pitch, context.scratch)};
    const Tile tile{piece.box.strips(piece.group, tiling_.extents(), piece.box.size, context.scratch), panels_[panel]};
    Product product{windows, rows, tile.columns.count, direct_window_, weights, pitch, output};
    epilogue_.direct(product, tile, context);
    kernels_.product(Multiplier::f32)(product);
    epilogue_.run_rest(tile, sums, context);
  }

  const Winograd& winograd_;
  const Panels& panels_;
  const Kernels& kernels_;
  int64_t channels_, point_bytes_;
  Tiling tiling_;
  Patch patch_;
  Epilogue epilogue_;
  int rank_;
  // The transformed input has a plane for each point of a tile, and in it the channels of one tile after another.
  int64_t plane_bytes_;
  Coordinates tile_pitches_{}, tile_steps_{}, patch_steps_{};
  std::vector<Stretch> stretches_, direct_window_;
};

}  // namespace

int64_t winograd_side(const Node& node, const Loading& loading) {
  const Contraction& contraction = *node.as<Contraction>();
  const std::vector<Slide> slides = slides_of(node, loading.example);
  const auto suits = [](const Slide& slide) { return slide.taps == 3 && slide.stride == 1 && slide.dilation == 1; };
  if (slides.size() < 3 || !std::all_of(slides.end() - 2, slides.end(), suits) ||
      !loading.is_constant(contraction.weights)) {
    return 0;
  }
  const Integers weights = loading.example(contraction.weights.shape);
  const int64_t lanes = loading.example.machine.kernels.lanes, depth = element_count(std::span(weights).subspan(2)) / 9;
  const int64_t outputs = divide_up(weights[1], lanes), inputs = divide_up(weights.back(), lanes);
  const int64_t width = slides.back().outputs, height = slides[slides.size() - 2].outputs;
  const int64_t images = loading.example(product(node.domain)) / weights[0] / weights[1] / width / height;
  // The choice changes the rounding, so it is made for a typical share of the work and not for the actual threads.
  constexpr double threads = 2;
  const auto panels =
      static_cast<double>(weights[0] * divide_up(outputs, loading.example.machine.kernels.panel_vectors));
  // In cycles. Weights come from memory at a few bytes for each, which can hide behind the products only in part.
  const auto cost = [&](int64_t tiles, int64_t points, int64_t transform) {
    const int64_t products =
        tiles * (points * outputs * (depth / 2 + 2) + transform * (inputs * depth / weights.back() + outputs));
    return std::hypot(static_cast<double>(products) / threads,
                      static_cast<double>(points * depth * outputs * lanes * 4) / 5 / std::min(threads, panels));
  };
  int64_t best = 0;
  double least = cost(images * height * width, 9, 0) * 0.9;
  for (const int64_t side : {2, 4}) {
    const int64_t points = (side + 2) * (side + 2);
    const double cycles = cost(images * divide_up(height, side) * divide_up(width, side), points, points * 4);
    if (cycles < least) least = cycles, best = side;
  }
  return best;
}

Step winograd_step(const Node& node, int64_t side, const Factors& factors, const Loading& loading) {
  const Kernels& kernels = loading.example.machine.kernels;
  const Operand& weights = node.as<Contraction>()->weights;
  const int last = static_cast<int>(weights.shape.size()) - 1;
  const Operand taps_first = with_axis_moved(with_axis_moved(weights, last - 1, 2), last - 1, 2);
  const Packer packer(Packer::arrange(taps_first, factors), factors, loading.example);
  const int64_t depth = packer.panels().depth / 9, groups = weights.shape[0].constant();
  const Panels panels(packer.panels().columns, depth * (side + 2) * (side + 2), factors, kernels);
  const std::byte* const packed = loading.keep(groups * panels.group_bytes(), [&](std::byte* to) {
    // A few steps at a time, which keeps their taps in the cache and gives each thread a share of a lone panel.
    const Cut parts(depth, divide_up(depth, 16));
    for_each_part(groups * panels.count * parts.parts, groups * panels.group_bytes(), loading,
                  [&](int64_t task, Context context) {
                    const int64_t group = task / parts.parts / panels.count, panel = task / parts.parts % panels.count;
                    const Range steps = parts[task % parts.parts];
                    const int64_t pitch = panels.pitch(panel), plane = steps.count * pitch;
                    const Matrix taps{context.scratch.take(9 * plane), pitch};
                    if (panels[panel].count * 4 != pitch) std::memset(taps.data, 0, 9 * plane);
                    std::array<Strip, 9> strips{};
                    for (int64_t tap = 0; tap < 9; ++tap)
                      strips[tap] = {(group * 9 + tap) * depth + steps.first, steps.count, tap * steps.count};
                    packer.program().run({strips, panels[panel]}, {&taps, 1}, context);
                    kernels.winograd_weights(side)({taps.data, 3 * plane, plane},
                                                   {to + panels.offset(group, panel) + steps.first * pitch,
                                                    (side + 2) * depth * pitch, depth * pitch},
                                                   plane / 4 / kernels.lanes);
                  });
  });

  const auto winograd = std::make_shared<Winograd>(
      Winograd{node, side, panels, packed, {node.epilogue, node.domain, loading.example.types, Multiplier::f32}});
  winograd->node.as<Contraction>()->weights.formula = {};
  return {fmt::format("Winograd F({0}x{0}, 3x3)", side),
          [winograd](const Binding& binding) { return std::make_unique<WinogradJob>(*winograd, binding); },
          winograd->node.reads()};
}

}  // namespace marquet::core::cpu
