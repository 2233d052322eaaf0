#include "backends/cuda/product.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "backends/cuda/staging.hpp"
#include "backends/gpu/indices.hpp"
#include "backends/gpu/operands.hpp"
#include "ir/scalar.hpp"

namespace marquet::core::cuda {
namespace {

int work_of(const Formula& formula) {
  const auto is_slow = [](const Instruction& step) {
    return (step.op >= Op::sqrt && step.op <= Op::sigmoid) || step.op == Op::divide;
  };
  return formula.arithmetic() + 12 * static_cast<int>(std::ranges::count_if(formula.code, is_slow));
}

int store_lanes(const gpu::KernelSource& source) {
  const Node& node = source.kernel().node;
  const Instruction& store = *std::ranges::find(node.epilogue.code, Op::store, &Instruction::op);
  const int last = static_cast<int>(node.domain.size()) - 1;
  const int lanes = gpu::vector_lanes(
      store, node.domain, last, std::min(8, chunk_bytes / static_cast<int>(size_of(source.buffer(store.source).type))));
  const bool is_nearest = gpu::nearest_axis(store, node.domain, source.sizes().examples()) == last;
  return lanes > 1 || (is_nearest && stride_along(store.index[0], last)) ? lanes : 0;
}

// A kernel that reads packed weights instead of the contraction's own.
Kernel with_packed_weights(Plan& plan, Kernel kernel) {
  plan.buffers.push_back({.role = Buffer::constant, .type = u8, .elements = 0});
  kernel.arguments.push_back(static_cast<int>(plan.buffers.size()) - 1);
  FormulaWriter writer;
  kernel.node.as<Contraction>()->weights.formula =
      writer.finish(writer.load(static_cast<int>(kernel.arguments.size()) - 1, u8, {0}));
  return kernel;
}

// Rows of a patch must be adjacent along the last axis, so a stride there has to be folded.
std::vector<int> ways_to_fold(const Contraction& contraction, const Elements& elements, bool is_constant) {
  const int spatial = contraction.spatial_rank();
  const Shape taps = part_of(contraction.weights.shape, 2, 2 + spatial);
  std::vector<int> ways{spatial};
  if (!is_constant || product(taps) == 1) return ways;
  const bool is_shallow = contraction.weights.shape.back().constant() < 2 * elements.lanes();
  if (contraction.strides.back() == 1) ways.push_back(0);
  if (spatial > 1 && (is_shallow || contraction.strides.back() > 1)) ways.push_back(1);
  return ways;
}

// A bucket spans a factor of four in each free size, over which the best tiling changes.
std::vector<Variant> variants_of(Plan& plan, const Kernel& kernel, Product product, const Tiling& first,
                                 const Hardware& hardware) {
  const auto free_axis = std::ranges::find_if(product.rows, &Expr::uses_symbols);
  if (free_axis == product.rows.end()) return {};
  std::set<int> symbols;
  gpu::for_each_variable(*free_axis, [&](const Atom& atom) { symbols.insert(atom.number); });
  Workload& workload = product.workload;
  int64_t& extent = workload.axes[free_axis - product.rows.begin()].extent;
  const auto packing = [&](const Tiling& tiling) {
    const Footprint footprint(workload, tiling);
    return std::tuple(tiling.slab_bytes, footprint.packed_columns, footprint.lane_columns);
  };
  std::vector<Variant> variants;
  Tiling latest = first;
  for (size_t halvings = 1; halvings < 2 * std::min<size_t>(symbols.size(), 2) && extent > 1; ++halvings) {
    extent /= 2;
    workload.moved_bytes /= 2;
    Tiling best = latest;
    // A variant costs a compilation, so it must promise a real gain.
    double least = 0.93 * estimated_cycles(workload, latest, hardware);
    for (const Tiling& tiling : tilings(workload, hardware)) {
      const double cycles = estimated_cycles(workload, tiling, hardware);
      if (cycles >= least || packing(tiling) != packing(first)) continue;
      least = cycles;
      best = tiling;
    }
    if (std::exchange(latest, best) == best) continue;
    gpu::KernelSource source(plan, kernel, gpu::cuda_dialect());
    variants.push_back({write_contraction(source, product, best, hardware), *free_axis, extent});
  }
  return variants;
}

// Tensor cores would mostly multiply zeros.
bool is_thin(const gpu::KernelSource& source) {
  const Node& node = source.kernel().node;
  const Shape& weights = node.as<Contraction>()->weights.shape;
  const int64_t rows = source.estimate(product(part_of(node.domain, 1, node.domain.size() - 1)));
  const int64_t columns = source.estimate(weights[1]),
                depth = source.estimate(product(part_of(weights, 2, weights.size())));
  return rows <= 4 || depth < 8 || (columns <= 4 && node.domain[0] != 1);
}

}  // namespace

Product::Product(const gpu::KernelSource& source, const Elements& elements, int folded_axes, bool has_packed_weights)
    : elements(elements), domain(source.kernel().node.domain) {
  const Contraction& anchor = *source.kernel().node.as<Contraction>();
  const int spatial = anchor.spatial_rank(), kept = spatial - folded_axes;
  const Shape taps = part_of(anchor.weights.shape, 2, 2 + kept);
  const Shape folded = part_of(anchor.weights.shape, 2 + kept, 2 + spatial);
  const Shape positions = part_of(domain, 1, 2 + spatial);
  // The depth runs over the folded taps and then the channels, unless it is windows that lie in memory as vectors.
  const int contiguous = gpu::contiguous_axis(source, anchor.input);
  const bool by_window = kept == 0 && spatial > 0 && contiguous == spatial + 1 && anchor.dilations.back() == 1 &&
                         anchor.strides.back() % 4 == 0 && folded.back() % 4 == 0;
  Shape order = joined(folded, {anchor.weights.shape.back()});
  if (by_window) std::ranges::rotate(order, order.end() - 1);
  const Shape outer = part_of(order, 0, order.size() - 1), inner{product(outer), order.back()};
  const auto taps_and_channel = [&](const Index& axes) {
    Index found = joined(unflatten(axes[axes.size() - 2], outer), {axes.back()});
    if (by_window) std::ranges::rotate(found, found.begin() + 1);
    return found;
  };

  rows = kept == 0 ? Shape{product(positions)} : spatial == 1 && positions[0] == 1 ? Shape{positions[1]} : positions;
  Shape covered = rows;
  for (const Expr extent : rows) workload.axes.push_back({source.estimate(extent)});
  for (int axis = 0; axis < kept; ++axis) {
    const size_t place = rows.size() - spatial + axis;
    covered[place] = anchor.input.shape[2 + axis];
    workload.axes[place] = {workload.axes[place].extent, taps[axis].constant(), anchor.strides[axis],
                            anchor.dilations[axis]};
  }

  input.shape = joined(joined({domain[0]}, covered), inner);
  const Index at = axes_of(input.shape), tap = taps_and_channel(at);
  Index point =
      kept == 0 ? joined({at[0]}, unflatten(at[1], positions)) : domain_point(at[0], part_of(at, 1, at.size() - 2));
  for (int axis = kept; axis < spatial; ++axis) {
    point[2 + axis] = point[2 + axis] * anchor.strides[axis] + tap[axis - kept] * anchor.dilations[axis];
  }
  input.formula = substitute(anchor.input.formula, joined(point, {tap.back()}));

  weights.shape = joined({domain[0], domain.back(), product(taps)}, inner);
  const Index of = axes_of(weights.shape);
  weights.formula =
      substitute(anchor.weights.formula, joined(joined({of[0], of[1]}, unflatten(of[2], taps)), taps_and_channel(of)));

  const int lanes = elements.lanes();
  input_is_by_chunk = by_window || contiguous == spatial + 2;
  weights_are_by_chunk = gpu::contiguous_axis(source, anchor.weights) == spatial + 2;
  const bool pads =
      inner[0] != 1 && (input_is_by_chunk ? !always_at_most(2 * inner[1], lanes) : !always_at_most(inner[1], lanes));
  tap_depth = pads ? ceil_div(inner[1], lanes) * lanes : inner[1];
  depth = inner[0] * tap_depth;

  const Index leading = part_of(at, 0, at.size() - 2);
  const Chunk sample{chunk_at(leading, Expr::axis(static_cast<int>(at.size()), ceil_div(depth, lanes)))};
  const int per_lane = work_of(input.formula) + (input_is_by_chunk ? 3 : 10);
  workload.groups = source.estimate(domain[0]);
  workload.columns = source.estimate(domain.back());
  workload.depth_bytes = source.estimate(depth) * elements.bytes();
  workload.depth_is_fixed = depth.is_constant();
  workload.rows_are_fixed = product(rows).is_constant();
  workload.parts = elements.parts();
  workload.has_packed_weights = has_packed_weights;
  workload.staging_work =
      is_copy(source, input, sample, elements.input) ? (inner[0] == 1 ? 4 : 12) : 16 + lanes * per_lane;
  workload.epilogue_work = 4 + work_of(source.kernel().node.epilogue);
  workload.store_lanes = store_lanes(source);
  for (int argument = 0; argument < std::ssize(source.kernel().arguments); ++argument) {
    const Buffer& buffer = source.buffer(argument);
    workload.moved_bytes += source.estimate(buffer.elements) * static_cast<int64_t>(size_of(buffer.type));
  }
}

gpu::Points Product::chunk_at(const Index& leading, Expr chunk) const {
  const bool is_folded = input.shape[input.shape.size() - 2] != 1;
  gpu::Points points;
  for (int lane = 0; lane < elements.lanes(); ++lane) {
    const Expr position = chunk * elements.lanes() + lane;
    if (!is_folded) {
      points.push_back(joined(leading, {0, position}));
    } else if (const Expr chunks = tap_depth / elements.lanes(); chunks * elements.lanes() == tap_depth) {
      points.push_back(joined(leading, {chunk / chunks, chunk % chunks * elements.lanes() + lane}));
    } else {
      points.push_back(joined(leading, {position / tap_depth, position % tap_depth}));
    }
  }
  return points;
}

Index Product::domain_point(Expr group, const Index& position) const {
  const Shape positions = part_of(domain, 1, domain.size() - 1);
  return joined({group}, position.size() == positions.size() ? position : gpu::digits_of(position[0], positions));
}

std::vector<Candidate> contraction_candidates(Plan& plan, const Kernel& kernel, const Hardware& hardware) {
  const Contraction& anchor = *kernel.node.as<Contraction>();
  const auto elements = Elements::choose(anchor.input.type(), anchor.weights.type(), anchor.multiply, hardware);
  const gpu::KernelSource looked_at(plan, kernel, gpu::cuda_dialect());
  const bool is_constant = plan.is_constant(kernel, anchor.weights);
  // Only packing splits weights, and keeps the parts from turning an infinite input into NaN.
  if (!elements || (elements->parts() > 1 && !is_constant)) return {};
  if (is_thin(looked_at) && anchor.multiply != f8e4m3fn) return {};

  const auto prepared = std::make_shared<const Kernel>(is_constant ? with_packed_weights(plan, kernel) : kernel);
  std::multimap<double, Candidate> by_cost;
  for (const int folded_axes : ways_to_fold(anchor, *elements, is_constant)) {
    const auto product = std::make_shared<const Product>(looked_at, *elements, folded_axes, is_constant);
    for (const Tiling& tiling : tilings(product->workload, hardware)) {
      by_cost.emplace(estimated_cycles(product->workload, tiling, hardware), [=, &plan] {
        gpu::KernelSource source(plan, *prepared, gpu::cuda_dialect());
        Step step{write_contraction(source, *product, tiling, hardware)};
        step.variants = variants_of(plan, *prepared, *product, tiling, hardware);
        if (!is_constant) return step;
        std::ranges::replace(step.launch.buffers, prepared->arguments.back(), packed_weights);
        step.packed_bytes = packed_bytes(*product, tiling);
        step.pack = [product, tiling](const Plan& owner, const Kernel& like) {
          return pack_weights(owner, like, *product, tiling);
        };
        return step;
      });
    }
  }
  std::vector<Candidate> found;
  for (auto& [cost, candidate] : by_cost) found.push_back(std::move(candidate));
  return found;
}

}  // namespace marquet::core::cuda
