#include "backends/cpu/products/panels.hpp"

#include <cstring>

#include "backends/cpu/tasks.hpp"
#include "base/file.hpp"
#include "ir/scalar.hpp"

namespace marquet::core::cpu {
namespace {

Panels panels_of(const Integers& extents, const Factors& factors, const Kernels& kernels) {
  const int64_t each_group = element_count(extents) / extents[0];
  if (factors.input == f32) return {extents.back(), each_group / extents.back(), factors, kernels};
  const int64_t depth = each_group / extents[1] / extents.back() * divide_up(extents.back(), factors.per_lane());
  return {extents[1], round_up(depth, factors.on_tiles() ? 16 : 1), factors, kernels};
}

}  // namespace

Panels::Panels(int64_t columns, int64_t depth, const Factors& factors, const Kernels& kernels)
    : columns(columns),
      depth(depth),
      lanes(kernels.lanes),
      count(divide_up(columns, lanes * (factors.panel_vectors > 0 ? factors.panel_vectors : kernels.panel_vectors))),
      width(round_up(divide_up(columns, count), lanes)) {}

// Floats are computed in the order of a panel. Narrow factors are first put side by side in lanes, then transposed.
Operand Packer::arrange(const Operand& weights, const Factors& factors) {
  FormulaWriter writer;
  const Scalar weight = cast(writer.splice(weights.formula, nullptr)[0], register_type(factors.weights));
  const Operand converted{weights.shape, writer.finish(weight)};
  return factors.input == f32 ? with_axis_moved(converted, 1, static_cast<int>(weights.shape.size()) - 1) : converted;
}

Packer::Packer(const Operand& arranged, const Factors& factors, const Binding& binding)
    : kernels_(&binding.machine.kernels),
      factors_(factors),
      program_(arranged.formula, arranged.shape, binding, factors.weights),
      groups_(binding(arranged.shape[0])),
      panels_(panels_of(binding(arranged.shape), factors, *kernels_)) {}

void Packer::pack(int64_t group, int64_t panel, std::byte* to, Context context) const {
  const Range columns = panels_[panel];
  const int64_t pitch = panels_.pitch(panel), depth = panels_.depth;
  if (columns.count * 4 != pitch) std::memset(to, 0, depth * pitch);
  if (factors_.input == f32) return program_.run({group * depth, depth}, columns, Matrix{to, pitch}, context);

  const int64_t taps = program_.rows() / groups_ / panels_.columns;
  const int64_t tap_bytes = round_up(program_.columns() * factors_.input_bytes(), 4);
  const int64_t column_bytes = round_up(depth * 4, tap_bytes);
  std::byte* const lanes = context.scratch.take(columns.count * column_bytes);
  std::memset(lanes, 0, columns.count * column_bytes);
  const std::span strips(context.scratch.take<Strip>(columns.count), columns.count);
  for (int64_t n = 0; n < columns.count; ++n) {
    strips[n] = {(group * panels_.columns + columns.first + n) * taps, taps, n * column_bytes / tap_bytes};
  }
  const Matrix matrix{lanes, tap_bytes};
  program_.run({strips, {0, program_.columns()}}, {&matrix, 1}, context);
  kernels_->transpose({lanes, even_offsets(columns.count, column_bytes, context.scratch)},
                      {to, even_offsets(depth, pitch, context.scratch)}, columns.count, depth);
}

void for_each_part(int64_t parts, int64_t bytes, const Loading& loading,
                   const std::function<void(int64_t, Context)>& pack) {
  const int threads = bytes < (1 << 16) ? 1 : loading.example.threads;
  // A table that is kept on disk may be weights too. Its pages are given back along the way.
  constexpr int64_t round_bytes = 16 << 20;
  const Cut rounds(parts, divide_up(bytes, round_bytes));
  for (int64_t round = 0; round < rounds.parts; ++round) {
    const Range tasks = rounds[round];
    throw_if(
        run_tasks({&tasks.count, 1}, threads, loading.constants,
                  [&](size_t /*phase*/, int64_t task, const Context& context) { pack(tasks.first + task, context); }));
    if (rounds.parts == 1) return;
    for (const Buffer& buffer : loading.plan.buffers) release_if_on_disk(buffer.contents.data);
  }
}

void for_each_panel(int64_t groups, const Panels& panels, const Loading& loading,
                    const std::function<void(int64_t group, int64_t panel, Context)>& pack) {
  for_each_part(groups * panels.count, groups * panels.group_bytes(), loading,
                [&](int64_t part, const Context& context) { pack(part / panels.count, part % panels.count, context); });
}

}  // namespace marquet::core::cpu
