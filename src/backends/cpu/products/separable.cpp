// A depthwise convolution with the pointwise ones before and after it, box by box. The wide tensors between them
// never leave the cache, and the threads meet once instead of three times.

#include <cstring>

#include "backends/cpu/products/layer.hpp"
#include "backends/cpu/products/patch.hpp"
#include "backends/cpu/products/schedules.hpp"

namespace marquet::core::cpu {
namespace {

struct Separable {
  std::optional<Layer> expand, depthwise, project;
  Coordinates padding{};  // Before the expanded tensor, on each axis.
};

std::optional<Multiplication> bound(const std::optional<Layer>& layer, const Binding& binding) {
  return layer ? std::optional<Multiplication>(std::in_place, *layer, binding) : std::nullopt;
}

class SeparableJob final : public Job {
 public:
  SeparableJob(const Separable& separable, const Binding& binding)
      : padding_(separable.padding),
        expand_(bound(separable.expand, binding)),
        project_(bound(separable.project, binding)),
        depthwise_(*separable.depthwise, binding),
        tiling_(slides_of(separable.depthwise->node, binding), workload(), binding),
        patch_(separable.depthwise->input, {f32, depthwise_.panels().width * 4}, tiling_, binding) {
    depthwise_.set_window(patch_.taps(separable.depthwise->group_size()));
    if (!expand_) return;
    narrow_input_.emplace(separable.expand->input.formula, separable.expand->input.shape, binding);
    narrow_in_place_ = floats_in_place(separable.expand->input, binding);
    const Integers extents = binding(separable.expand->node.domain);
    std::copy(extents.begin() + 1, extents.end() - 1, expanded_extents_.begin());
  }

  int64_t tasks() const override { return tiling_.tasks(); }

  std::span<const std::byte> first_weights(int64_t task) const override {
    return first_layer().first_weights(0, tiling_.first_panel(task).second);
  }

  void run(int64_t task, Context context) const override {
    const Tiling::Piece piece = tiling_[task];
    const Panels& panels = depthwise_.panels();
    const int64_t rows = piece.box.points();
    const Matrix patch{context.scratch.take(patch_.bytes()), panels.width * 4};
    const Interior interior = expand_ ? prepare_interior(piece, patch, context) : Interior();
    const std::span strips = piece.box.strips(0, tiling_.extents(), piece.box.size, context.scratch);
    const Rows windows{patch.data, piece.box.offsets(patch_.steps(), context.scratch)};
    const int64_t pitch = project_ ? round_up(panels.columns, panels.lanes) * 4 : panels.width * 4;
    const Matrix filtered{context.scratch.take(rows * pitch), pitch};

    Lookahead lookahead;
    if (const std::optional next = tiling_.next_box(task)) look_ahead(*next, lookahead, context);
    lookahead.pace((rows + interior.rows) * piece.panels.count);
    const std::span after_task = context.upcoming;
    for (int64_t panel = piece.panels.first; panel < piece.panels.end(); ++panel) {
      context.upcoming = panel + 1 < piece.panels.end() ? first_layer().first_weights(0, panel + 1)
                         : project_                     ? project_->first_weights(0, 0)
                                                        : after_task;
      if (!expand_) patch_.compute(0, piece.box, panels[panel], patch.data, context);
      if (interior.rows > 0)
        expand_->run({0, panel, interior.strips, interior.rows}, interior.input, interior.sums, &lookahead, context);
      const Matrix sums{filtered.data + (project_ ? panels[panel].first * 4 : 0), pitch};
      depthwise_.run({0, panel, strips, rows}, {windows}, sums, &lookahead, context);
    }
    if (!project_) return;
    const Multiplication::Input input = project_->input(
        rows, false, context, [&](Context& inner) { return rows_of(filtered, strips, rows, inner.scratch); });
    const Matrix sums{context.scratch.take(rows * project_->panels().width * 4), project_->panels().width * 4};
    for (int64_t panel = 0; panel < project_->panels().count; ++panel) {
      context.upcoming = panel + 1 < project_->panels().count ? project_->first_weights(0, panel + 1) : after_task;
      project_->run({0, panel, strips, rows}, input, sums, nullptr, context);
    }
  }

 private:
  // The points of a patch that are not padding, and the rows of input from which they are expanded.
  struct Interior {
    std::span<const Strip> strips = {};
    int64_t rows = 0;
    Multiplication::Input input = {};
    Matrix sums = {};
  };

  const Multiplication& first_layer() const { return expand_ ? *expand_ : depthwise_; }

  Workload workload() const {
    Workload work = depthwise_.workload();
    if (expand_) {
      work.input_cycles = expand_->workload().cycles;
      work.input_bytes += expand_->channel_bytes() * work.panels;
      work.weight_bytes += expand_->workload().weight_bytes;
    }
    if (project_) {
      work.cycles += project_->workload().cycles;
      work.working_bytes += project_->channel_bytes() / work.panels;
      work.weight_bytes += project_->workload().weight_bytes;
      work.keeps_panels_together = true;
    }
    return work;
  }

  Box interior_of(const Box& outputs) const {
    Box box = patch_.inputs_of(outputs);
    for (int axis = 0; axis < box.rank; ++axis) {
      const int64_t first = box.first[axis] - padding_[axis];
      box.first[axis] = std::max<int64_t>(first, 0);
      box.size[axis] =
          std::max<int64_t>(std::min(first + box.size[axis], expanded_extents_[axis]) - box.first[axis], 0);
    }
    return box;
  }

  Interior prepare_interior(const Tiling::Piece& piece, Matrix patch, Context& context) const {
    const Box whole = patch_.inputs_of(piece.box), box = interior_of(piece.box);
    const bool is_ready = std::exchange(*context.kept, piece.number) == piece.number;
    const bool has_spare_lanes = depthwise_.panels().columns % depthwise_.panels().lanes != 0;
    if (!is_ready && (box.size != whole.size || has_spare_lanes)) std::memset(patch.data, 0, patch_.bytes());
    if (box.points() == 0) return {};
    const std::span strips = box.strips(0, expanded_extents_, patch_.room(), context.scratch);
    const Multiplication::Input input = expand_->input(box.points(), is_ready, context, [&](Context& inner) {
      if (narrow_in_place_)
        return narrow_in_place_->rows({{strips, {0, expand_->channels()}}, box.points()}, {}, inner);
      const Matrix narrow{inner.scratch.take(patch_.bytes() / patch.pitch * expand_->channel_bytes()),
                          expand_->channel_bytes()};
      if (!is_ready) narrow_input_->run({strips, {0, expand_->channels()}}, {&narrow, 1}, inner);
      return rows_of(narrow, strips, box.points(), inner.scratch);
    });
    for (int axis = 0; axis < box.rank; ++axis)
      patch.data += (box.first[axis] + padding_[axis] - whole.first[axis]) * patch_.pitches()[axis];
    return {strips, box.points(), input, patch};
  }

  void look_ahead(const Tiling::Piece& next, Lookahead& lookahead, Context& context) const {
    if (!expand_)
      return patch_.look_ahead(0, next.box, depthwise_.panels().columns_of(next.panels), lookahead, context);
    const Box box = interior_of(next.box);
    if (box.points() == 0) return;
    narrow_input_->look_ahead({box.strips(0, expanded_extents_, box.size, context.scratch), {0, expand_->channels()}},
                              lookahead, context);
  }

  Coordinates padding_, expanded_extents_{};
  std::optional<Multiplication> expand_, project_;
  Multiplication depthwise_;
  Tiling tiling_;
  Patch patch_;
  std::optional<Program> narrow_input_;
  std::optional<Access> narrow_in_place_;
};

bool multiplies_constant_floats(const Node& node, const Loading& loading) {
  const auto* contraction = node.as<Contraction>();
  return contraction != nullptr && contraction->input.type() == f32 && contraction->spatial_rank() > 0 &&
         std::ssize(node.domain) <= most_box_axes && loading.is_constant(contraction->weights);
}

Expr taps_of(const Node& node) {
  const Contraction& contraction = *node.as<Contraction>();
  return product(part_of(contraction.weights.shape, 2, 2 + contraction.spatial_rank()));
}

bool is_pointwise(const Node& node, const Loading& loading) {
  return multiplies_constant_floats(node, loading) && node.domain[0] == 1 && taps_of(node) == 1 &&
         !(node.as<Contraction>()->multiply == bf16 && loading.example.machine.has_amx);
}

// The one store of `producer`, if it fills a buffer of floats that nothing but the input of `consumer` reads.
const Instruction* private_store(const Node& producer, const Node& consumer, const Loading& loading) {
  const Instruction& store = producer.epilogue.code.back();
  const Instruction* const load = consumer.as<Contraction>()->input.formula.only_load();
  const auto accesses = [&](const Node& node) {
    return std::ranges::count_if(node.epilogue.code, [&](const Instruction& step) {
      return step.op == Op::store || (step.op == Op::load && step.source == store.source);
    });
  };
  const bool is_private = load != nullptr && load->source == store.source && loading.users[store.source] == 2 &&
                          loading.plan.buffers[store.source].role == Buffer::temporary && accesses(producer) == 1 &&
                          accesses(consumer) == std::ranges::count(consumer.epilogue.code, Op::store, &Instruction::op);
  return is_private && producer.domain.size() == consumer.domain.size() &&
                 is_plain(store, producer.domain, f32, loading.example.types) &&
                 producer.domain.back() == consumer.as<Contraction>()->input.shape.back()
             ? &store
             : nullptr;
}

// The zeros before each axis, if the input of `consumer` is what `producer` stores with a border of zeros.
std::optional<Coordinates> padding_between(const Node& producer, const Node& consumer, const Loading& loading) {
  const Instruction* const store = private_store(producer, consumer, loading);
  if (store == nullptr) return {};
  const Operand& input = consumer.as<Contraction>()->input;
  const Instruction& load = input.formula.result();
  Coordinates padding{};
  Index point = axes_of(input.shape);
  size_t matched = 0;
  for (size_t axis = 1; axis + 1 < point.size(); ++axis) {
    const auto guard = std::ranges::find_if(load.guards, [&](const Guard& found) {
      return (found.position - point[axis]).is_constant() && found.extent == producer.domain[axis];
    });
    if (guard == load.guards.end()) {
      if (input.shape[axis] != producer.domain[axis]) return {};
      continue;
    }
    padding[axis - 1] = (point[axis] - guard->position).constant();
    point[axis] = guard->position;
    ++matched;
  }
  if (matched != load.guards.size() || substitute(store->index[0], point) != load.index[0]) return {};
  return padding;
}

Node with_result_kept(Node node) {
  node.epilogue.results = {node.epilogue.code.back().arguments[0]};
  node.epilogue.code.pop_back();
  return node;
}

// With few points for each thread, every thread would read all the weights for little work.
bool is_worth_projecting(const Node& depthwise, const Node& project, const Loading& loading) {
  const int64_t points = loading.example(product(depthwise.domain)) / loading.example(depthwise.domain.back());
  const int64_t weight_bytes = loading.example(product(project.as<Contraction>()->weights.shape)) * 4;
  return points >= 24 * loading.example.threads && weight_bytes <= loading.example.machine.level2_bytes / 2;
}

}  // namespace

std::optional<Step> separable_step(std::span<const Node> nodes, const Loading& loading) {
  const size_t middle = nodes.size() > 1 && is_pointwise(nodes[0], loading) ? 1 : 0;
  if (!multiplies_constant_floats(nodes[middle], loading) || taps_of(nodes[middle]) == 1) return {};
  const std::optional<Node> depthwise = as_depthwise(nodes[middle], loading);
  if (!depthwise) return {};
  const std::optional padding = middle == 1 ? padding_between(nodes[0], *depthwise, loading) : Coordinates();
  std::optional<Node> project;
  if (middle + 1 < nodes.size() && is_pointwise(nodes[middle + 1], loading))
    project = without_idle_strides(nodes[middle + 1]);
  if (project &&
      (!project->as<Contraction>()->input.formula.code.back().guards.empty() ||
       !padding_between(*depthwise, *project, loading) || !is_worth_projecting(*depthwise, *project, loading))) {
    project.reset();
  }
  if (!padding || (middle == 0 && !project)) return {};

  const auto separable = std::make_shared<Separable>();
  separable->padding = *padding;
  if (middle == 1)
    separable->expand.emplace(with_result_kept(without_idle_strides(nodes[0])),
                              Factors{float_multiplier(nodes[0], loading)}, loading);
  separable->depthwise.emplace(project ? with_result_kept(*depthwise) : *depthwise, depthwise_factors(*depthwise),
                               loading);
  if (project) separable->project.emplace(*project, Factors{float_multiplier(*project, loading)}, loading);

  Step step{fmt::format("{}depthwise{}", middle == 1 ? "pointwise, " : "", project ? ", pointwise" : ""),
            [separable](const Binding& binding) { return std::make_unique<SeparableJob>(*separable, binding); },
            {},
            0};
  for (const std::optional<Layer>* layer : {&separable->expand, &separable->depthwise, &separable->project}) {
    if (!*layer) continue;
    std::ranges::copy((*layer)->node.reads(), std::back_inserter(step.reads));
    if (step.kernels > 0) std::erase(step.reads, nodes[step.kernels - 1].writes()[0]);
    ++step.kernels;
  }
  return step;
}

}  // namespace marquet::core::cpu
