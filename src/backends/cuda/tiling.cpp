#include "backends/cuda/tiling.hpp"

#include <algorithm>
#include <cmath>

namespace marquet::core::cuda {
namespace {

// Swizzle patterns repeat at this distance, and the driver keeps as much of each block's shared memory for itself.
constexpr int64_t kilobyte = 1024;
constexpr int most_stages = 16;
// A kernel that moves more than this does so at the speed of memory.
constexpr int64_t cached_bytes = 30'000'000;

Integers patch_of(const Workload& workload, const Integers& tile) {
  Integers patch;
  for (size_t number = 0; number < tile.size(); ++number) {
    const RowAxis& axis = workload.axes[number];
    patch.push_back((tile[number] - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1);
  }
  return patch;
}

int64_t row_tiles(const Workload& workload, const Integers& tile) {
  int64_t count = 1;
  for (size_t axis = 0; axis < tile.size(); ++axis) count *= divide_up(workload.axes[axis].extent, tile[axis]);
  return count;
}

// Doubles the tile along whichever axis leaves the least to compute and stage.
Integers tile_of(const Workload& workload, int blocks) {
  Integers tile = block_shape(workload.axes.size());
  for (; blocks > 1; blocks /= 2) {
    std::vector<Integers> choices(tile.size(), tile);
    for (size_t axis = 0; axis < tile.size(); ++axis) choices[axis][tile.size() - 1 - axis] *= 2;
    tile = std::ranges::min(choices, {}, [&](const Integers& choice) {
      return row_tiles(workload, choice) * (4 * element_count(choice) + element_count(patch_of(workload, choice)));
    });
  }
  return tile;
}

int sum_registers(const Workload& workload, const Tiling& tiling) {
  return tiling.row_blocks * (workload.parts == 1 ? tiling.columns / 2 : tiling.columns + 32);
}

bool is_wasteful(int64_t whole, int64_t part, int64_t smallest) {
  return round_up(whole, part) * 4 > round_up(whole, smallest) * 5;
}

// As many stages as fit a whole multiprocessor, a half or a third of one.
void add_with_stages(std::vector<Tiling>& found, const Workload& workload, Tiling tiling, const Hardware& hardware) {
  tiling.stages = most_stages;
  const Footprint footprint(workload, tiling);
  const int64_t steps = workload.depth_is_fixed ? footprint.steps : std::max<int64_t>(footprint.steps, 2);
  if ((tiling.split - 1) * steps >= footprint.slabs ||
      int64_t{tiling.split - 1} * footprint.owned_rows >= element_count(tiling.tile))
    return;
  if (tiling.split > 1 && footprint.blocks > 2 * hardware.units + hardware.units / 4) return;
  tiling.stages = static_cast<int>(std::min<int64_t>(steps, most_stages)) + 1;
  for (const int share : {1, 2, 3}) {
    const int64_t room = (hardware.shared_bytes + kilobyte) / share - kilobyte;
    if (share > 1 && Footprint(workload, tiling).shared_bytes <= room) continue;
    do {
      if (--tiling.stages < std::min<int64_t>(steps, 2)) return;
    } while (Footprint(workload, tiling).shared_bytes > room);
    found.push_back(tiling);
    if (footprint.shares_sums || footprint.blocks <= int64_t{hardware.units} * occupancy(workload, tiling, hardware))
      continue;
    found.emplace_back(tiling).is_persistent = true;
  }
}

// A loader suits operands that are only copied, and work that fills the GPU.
void add_with_loader(std::vector<Tiling>& found, const Workload& workload, Tiling tiling, const Hardware& hardware) {
  if (!hardware.is_hopper() || workload.parts > 1 || !workload.has_packed_weights || workload.staging_work > 16) return;
  tiling.split = 1;
  tiling.is_persistent = tiling.has_loader = true;
  tiling.stages = most_stages;
  while (Footprint(workload, tiling).shared_bytes > hardware.shared_bytes) {
    if (--tiling.stages < 3) return;
  }
  const Footprint footprint(workload, tiling);
  if (footprint.shares_sums || footprint.blocks * 2 < hardware.units || sum_registers(workload, tiling) < 48) return;
  // A shallow product is mostly epilogue, which needs more threads. A larger patch needs more registers for addresses.
  if (footprint.taps * workload.depth_bytes < 512 || footprint.patch_bytes > 32 * kilobyte) return;
  found.push_back(tiling);
  if (row_tiles(workload, tiling.tile) > 1) found.emplace_back(tiling).sharers = 2;
}

double real(int64_t count) { return static_cast<double>(count); }

// The factors come from a fit to the times of 440 large kernels on an H100. The costs of starting are set higher, to
// leave small products to the plain ring.
double estimated_cycles_with_loader(const Workload& workload, const Tiling& tiling, const Hardware& hardware) {
  const Footprint footprint(workload, tiling);
  const double rows = real(element_count(tiling.tile)), columns = tiling.columns;
  const double products = real(footprint.taps) * tiling.slab_bytes / 32 * rows / block_rows;
  const double patch = real(footprint.patch_slots * tiling.slab_bytes), weights = real(footprint.weights_bytes);
  const double multiplying =
      std::max(products * columns * 0.456, 0.79 * (products * (16 + columns / 4) + (patch + weights) / 128));
  const bool shares = tiling.sharers > 1;
  const double loading = (patch * (0.55 + 0.45 * 128 / tiling.slab_bytes) + weights * (shares ? 0.56 : 1)) / 48;
  const double summing = real(footprint.steps) * (std::max(multiplying, loading) + 38);
  const double whole = summing + rows * columns * (workload.epilogue_work + 8) * 0.0194 / tiling.warpgroups;
  // Of two teams, one finishes a tile while the other sums the next.
  const double period = tiling.warpgroups == 2 ? whole : std::max(summing, whole / 2);
  const double busy = (shares ? 2400 : 1200) + real(divide_up(footprint.blocks, hardware.units) - 1) * period + whole;
  const double uncached = workload.moved_bytes > cached_bytes ? real(workload.moved_bytes) / 1550 : 0;
  return std::max(busy, uncached) + 0.05 * std::min(busy, uncached);
}

}  // namespace

Footprint::Footprint(const Workload& workload, const Tiling& tiling) : patch(patch_of(workload, tiling.tile)), taps(1) {
  for (const RowAxis& axis : workload.axes) taps *= axis.taps;
  patch_slots = element_count(patch);
  patch_bytes = round_up(patch_slots * tiling.slab_bytes, kilobyte);
  weights_bytes = workload.parts * taps * tiling.columns * tiling.slab_bytes;
  stage_bytes = patch_bytes + round_up(weights_bytes, kilobyte);
  slabs = divide_up(workload.depth_bytes, tiling.slab_bytes);
  steps = divide_up(slabs, tiling.split);
  blocks =
      workload.groups * row_tiles(workload, tiling.tile) * divide_up(workload.columns, tiling.columns) * tiling.split;
  reuses_stages = tiling.has_loader || !workload.depth_is_fixed || steps > tiling.stages;
  threads = 128 * tiling.warpgroups;
  owned_rows = static_cast<int>(round_up(divide_up(element_count(tiling.tile), tiling.split), 8));
  shares_sums = tiling.split > 1 || workload.store_lanes == 0;
  const bool packs_for_any = !workload.rows_are_fixed && taps == 1;
  packed_columns = packs_for_any ? round_up(workload.columns, 16) : tiling.columns;
  lane_columns = !packs_for_any && !shares_sums && workload.store_lanes != 4 && tiling.columns % 32 == 0 ? 8 : 4;

  // Other blocks of a cluster deliver their sums while this one may still be reading its stages.
  const int64_t all_stages = tiling.stages * stage_bytes;
  sums_start = tiling.split > 1 ? all_stages : 0;
  barriers_start =
      std::max(all_stages, shares_sums ? sums_start + int64_t{4} * tiling.split * owned_rows * tiling.columns : 0);
  shared_bytes = barriers_start + int64_t{8} * (tiling.has_loader ? 2 * tiling.stages : tiling.stages + 1);
}

Integers block_shape(size_t axes) {
  if (axes == 1) return {block_rows};
  Integers shape(axes, 1);
  shape[axes - 1] = shape[axes - 2] = 8;
  return shape;
}

int occupancy(const Workload& workload, const Tiling& tiling, const Hardware& hardware) {
  if (tiling.has_loader) return 1;
  const Footprint footprint(workload, tiling);
  const int64_t by_memory = (hardware.shared_bytes + kilobyte) / (footprint.shared_bytes + kilobyte);
  const int64_t by_registers = 65536 / (footprint.threads * std::max(96, sum_registers(workload, tiling) + 64));
  return static_cast<int>(std::max<int64_t>(1, std::min(by_memory, by_registers)));
}

// The factors are fitted to the times of 4,000 kernels on an H100, where the first choice is 6% from the best in the
// mean.
double estimated_cycles(const Workload& workload, const Tiling& tiling, const Hardware& hardware) {
  if (tiling.has_loader) return estimated_cycles_with_loader(workload, tiling, hardware);
  const Footprint footprint(workload, tiling);
  const double steps = real(footprint.steps), columns = tiling.columns, rows = real(element_count(tiling.tile));
  const double resident = occupancy(workload, tiling, hardware), even_share = real(footprint.blocks) / hardware.units;
  double per_unit = even_share > 4 ? even_share + 0.5 : std::ceil(even_share);
  // Large clusters cannot use every multiprocessor.
  if (tiling.split > 2 && even_share > 0.85 * per_unit) per_unit += resident == 1 ? 0.94 : 0.47;
  const double waves = std::max(1.0, per_unit / resident);

  // A product is bound either by the tensor cores or by reading its operands from shared memory.
  const double depth_products = real(footprint.taps) * tiling.slab_bytes / 32;
  const double products = depth_products * rows / block_rows * (2 * workload.parts - 1);
  const double patch = real(footprint.patch_slots * tiling.slab_bytes), weights = real(footprint.weights_bytes);
  const double reads = (workload.parts == 1 ? 16 : 9) + columns / (hardware.is_hopper() ? 4 : tiling.row_blocks);
  const double multiplying = std::max(products * columns * (hardware.is_hopper() ? 0.43 : 0.7),
                                      0.88 * (products * reads + (patch + weights) / 128));
  // Short rows waste part of each request, and the first wave's weights arrive before the inputs are ready.
  const double late_share = workload.has_packed_weights ? 1 - 0.6 * std::min(1.0, tiling.stages / steps) / waves : 1;
  const double loading = (patch * (0.55 + 0.45 * 128 / tiling.slab_bytes) + weights * late_share) / 48;
  const double staging = patch / chunk_bytes * workload.staging_work / 250;
  const double sharing = tiling.split > 1 ? 0.27 : footprint.shares_sums ? 0.07 : 0;
  const double busy = steps * (std::max(multiplying, loading) + staging) +
                      rows * columns * (workload.epilogue_work * 0.012 / tiling.split + sharing);

  // What one block waits for, and others on its multiprocessor can hide.
  const bool loads_in_step = footprint.reuses_stages && (workload.staging_work > 16 || tiling.stages < 3);
  const double step_wait = 30 + (loads_in_step ? (workload.staging_work > 16 ? 330 : 60) : 0) +
                           (workload.parts - 1) * depth_products * 32 + 0.23 * staging / tiling.warpgroups;
  const double waiting = (tiling.is_persistent ? 45 : 62) + (tiling.split > 1 ? 110 : 0) + steps * step_wait;
  const double uncached = workload.moved_bytes > cached_bytes ? real(workload.moved_bytes) / 1500 : 0;
  const double all_work = std::max(per_unit * busy, uncached), one_after_another = waves * (busy + waiting);
  return std::max(all_work, one_after_another) + 0.18 * std::min(all_work, one_after_another);
}

std::vector<Tiling> tilings(const Workload& workload, const Hardware& hardware) {
  std::vector<Tiling> found;
  const bool splits = hardware.is_hopper() && workload.depth_is_fixed;
  for (const auto& [warpgroups, row_blocks] : {std::pair{1, 1}, {2, 1}, {1, 2}, {2, 2}, {2, 4}}) {
    Tiling tiling{tile_of(workload, warpgroups * row_blocks), warpgroups, row_blocks};
    if (row_tiles(workload, tiling.tile) * warpgroups * row_blocks * 2 > row_tiles(workload, tile_of(workload, 1)) * 3)
      continue;
    for (const int columns : {16, 32, 48, 64, 80, 96, 128, 160, 192, 256}) {
      tiling.columns = columns;
      const int sums = sum_registers(workload, tiling);
      if (is_wasteful(workload.columns, columns, 16) || sums > 192) continue;
      for (const int slab_bytes : {128, 64, 32}) {
        tiling.slab_bytes = slab_bytes;
        if (is_wasteful(workload.depth_bytes, slab_bytes, 32)) continue;
        for (const int split : {1, 2, 3, 4, 8}) {
          tiling.split = split;
          if ((split == 1 || splits) && sums <= 96 + 32 * workload.parts)
            add_with_stages(found, workload, tiling, hardware);
        }
        add_with_loader(found, workload, tiling, hardware);
        // One width keeps the packing the same for all numbers of rows.
        if (!workload.rows_are_fixed && workload.axes.size() == 1) break;
      }
    }
  }
  return found;
}

std::string describe(const Workload& workload, const Tiling& tiling) {
  std::string rows;
  for (const int64_t extent : tiling.tile) rows += fmt::format("{}{}", rows.empty() ? "" : "x", extent);
  const Footprint footprint(workload, tiling);
  return fmt::format("{} rows by {} columns, {} threads, {} taps, {} steps of {} bytes in {} stages, split {}{}", rows,
                     tiling.columns, footprint.threads, footprint.taps, footprint.steps, tiling.slab_bytes,
                     tiling.stages, tiling.split,
                     tiling.has_loader      ? fmt::format(", a loader for {}", tiling.sharers)
                     : tiling.is_persistent ? ", persistent"
                                            : "");
}

}  // namespace marquet::core::cuda
