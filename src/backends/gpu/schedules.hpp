#pragma once

#include "backends/gpu/generate.hpp"

// A schedule for each anchor. Those that take a source write the whole kernel into it.
namespace marquet::core::gpu {

Launch schedule_map(KernelSource& source, const Machine& machine);
// For a map: another axis than the last, along which a load that also moves along the last is contiguous; or -1.
int transposed_axis(const KernelSource& source);
// Writes nothing if the map is too small for it to pay.
std::optional<Launch> schedule_transposition(KernelSource& source, const Machine& machine, int across);
Launch schedule_update(KernelSource& source, const Machine& machine);
Launch schedule_reduce(KernelSource& source, const Machine& machine);
Launch schedule_normalize(KernelSource& source, const Machine& machine);
Launch schedule_scan(KernelSource& source, const Machine& machine);
Launch schedule_sort(KernelSource& source, const Machine& machine);
Launch schedule_custom(KernelSource& source, const Machine& machine);

using Schedule = std::function<Launch(KernelSource&)>;
// The likeliest to be fastest first. The source is only looked at.
std::vector<Schedule> direct_contractions(const KernelSource& source, const Machine& machine);
std::vector<Schedule> attention_schedules(const KernelSource& source, const Machine& machine);
std::vector<Schedule> single_query_schedules(const KernelSource& source, const Machine& machine);
std::vector<Schedule> tiled_contractions(const KernelSource& source, const Machine& machine);

}  // namespace marquet::core::gpu
