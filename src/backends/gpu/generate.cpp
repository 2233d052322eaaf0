#include "backends/gpu/generate.hpp"

#include <algorithm>

#include "backends/gpu/schedules.hpp"
#include "backends/gpu/weights.hpp"

namespace marquet::core::gpu {
namespace {

// Tiles pay only if each element that they stage is used several times.
constexpr int few = 4;

// More threads with less work each, and the opposite.
constexpr Aims other_aims[] = {{2048, 256, 4}, {128, 128, 48}};

int64_t rows_of(const KernelSource& source) {
  const Shape& domain = source.kernel().node.domain;
  return source.estimate(product(part_of(domain, 1, domain.size() - 1)));
}

// Such a product reads each weight once, and does best if the threads of a sum read neighbouring ones.
bool is_matrix_vector(const KernelSource& source) {
  return rows_of(source) <= few && source.estimate(source.kernel().node.as<Contraction>()->weights.shape.back()) >= 16;
}

std::vector<Schedule> contraction_schedules(const KernelSource& source, const Machine& machine) {
  const int64_t rows = rows_of(source), columns = source.estimate(source.kernel().node.domain.back());
  std::vector<Schedule> schedules = direct_contractions(source, machine);
  if (rows <= few || columns == 1) return schedules;
  const std::vector<Schedule> tiled = tiled_contractions(source, machine);
  schedules.insert(columns > few ? schedules.begin() : schedules.end(), tiled.begin(), tiled.end());
  return schedules;
}

std::vector<Schedule> schedules_of(const KernelSource& source, const Machine& machine) {
  const Node& node = source.kernel().node;
  const auto only = [&](Launch (*schedule)(KernelSource&, const Machine&)) {
    return std::vector<Schedule>{[=](KernelSource& into) { return schedule(into, machine); }};
  };
  const auto varied = [&](Launch (*schedule)(KernelSource&, const Machine&)) {
    std::vector<Schedule> schedules = only(schedule);
    for (const Aims& aims : other_aims) {
      Machine variant = machine;
      variant.aims = aims;
      schedules.emplace_back([=](KernelSource& into) { return schedule(into, variant); });
    }
    return schedules;
  };
  if (node.as<Map>() != nullptr) return varied(schedule_map);
  if (node.as<Update>() != nullptr) return only(schedule_update);
  if (node.as<Reduce>() != nullptr) return varied(schedule_reduce);
  if (node.as<Normalize>() != nullptr) return varied(schedule_normalize);
  if (node.as<Scan>() != nullptr) return only(schedule_scan);
  if (node.as<Sort>() != nullptr) return only(schedule_sort);
  if (node.as<Custom>() != nullptr) return only(schedule_custom);
  if (node.as<Attention>() != nullptr) {
    return node.domain[1] == 1 ? single_query_schedules(source, machine) : attention_schedules(source, machine);
  }
  return contraction_schedules(source, machine);
}

}  // namespace

std::vector<Candidate> candidates(Plan& plan, const Kernel& kernel, const Machine& machine) {
  const auto prepared = std::make_shared<Kernel>(kernel);
  if (kernel.node.as<Contraction>() != nullptr) {
    pack_weights(plan, *prepared, is_matrix_vector(KernelSource(plan, kernel, machine.dialect)));
  }
  std::vector<Candidate> found;
  for (Schedule& schedule : schedules_of(KernelSource(plan, *prepared, machine.dialect), machine)) {
    found.emplace_back([&plan, prepared, dialect = machine.dialect, schedule = std::move(schedule)] {
      KernelSource source(plan, *prepared, dialect);
      return schedule(source);
    });
  }
  return found;
}

Target target_of(const Machine& machine) {
  const bool fits_attention = machine.threads >= 32 && machine.shared_bytes >= 15000;
  return {.stores_narrow = true,
          .largest_head = fits_attention ? 128 : 0,
          .prologue_arithmetic = 4,
          .merges_siblings = true,
          .parallel_points = int64_t{32} * machine.units,
          .longest_strided_row = machine.cluster > 1 ? 8192 : 255,
          .longest_normalized_depth = std::min(4096, 16 * machine.threads),
          .wants_short_rows = true,
          .compiles_buckets = true,
          .row_alignment_bytes = 16};
}

Launch generate(Plan& plan, const Kernel& kernel, const Machine& machine) {
  return candidates(plan, kernel, machine).front()();
}

}  // namespace marquet::core::gpu
