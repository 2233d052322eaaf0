#include "backends/cpu/steps/ranking.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace marquet::core::cpu {
namespace {

// An unsigned number that sorts as the value does.
template <class T>
uint64_t rank_of(T value) {
  constexpr uint64_t top = uint64_t{1} << 63;
  if constexpr (std::is_integral_v<T>) {
    return value ^ (std::is_signed_v<T> ? top : 0);
  } else {
    const auto bits = std::bit_cast<uint64_t>(value + 0.0);
    return std::isnan(value) ? UINT64_MAX : bits ^ (-(bits >> 63) | top);
  }
}

constexpr int64_t block = 16;

// Whether no value of a block can come before the bar, in a loop that the compiler vectorises.
template <class T>
bool all_fail(const T* values, T bar, bool descending) {
  int failures = 0;
  if (descending) {
    _Pragma("GCC unroll 1") for (int64_t i = 0; i < block; ++i) failures += values[i] <= bar;
  } else {
    _Pragma("GCC unroll 1") for (int64_t i = 0; i < block; ++i) failures += values[i] >= bar;
  }
  return failures == block;
}

}  // namespace

template <class T>
void rank_first(std::span<const T> values, bool descending, std::span<int64_t> positions, Scratch scratch) {
  using Entry = std::pair<uint64_t, int64_t>;
  const int64_t length = std::ssize(values), kept = std::ssize(positions), room = std::max<int64_t>(3 * kept, 32);
  auto* const entries = scratch.take<Entry>(std::min(length, room + block) + 1);
  const uint64_t flip = descending ? UINT64_MAX : 0;
  // Whenever the candidates are thinned out, the worst of the rest sets a bar that most later values fail.
  Entry bar{UINT64_MAX, -1};
  int64_t count = 0;
  for (int64_t first = 0; first < length; first += block) {
    if (bar.second >= 0 && first + block <= length && all_fail(&values[first], values[bar.second], descending))
      continue;
    for (int64_t n = first; n < std::min(first + block, length); ++n) {
      entries[count] = {rank_of(values[n]) ^ flip, n};
      count += entries[count].first <= bar.first ? 1 : 0;
    }
    if (count < room) continue;
    std::nth_element(entries, entries + kept - 1, entries + count);
    bar = entries[(count = kept) - 1];
  }
  std::nth_element(entries, entries + kept, entries + count);
  std::sort(entries, entries + kept);
  std::transform(entries, entries + kept, positions.begin(), [](Entry entry) { return entry.second; });
}

template void rank_first(std::span<const float>, bool, std::span<int64_t>, Scratch);
template void rank_first(std::span<const double>, bool, std::span<int64_t>, Scratch);
template void rank_first(std::span<const int64_t>, bool, std::span<int64_t>, Scratch);
template void rank_first(std::span<const uint64_t>, bool, std::span<int64_t>, Scratch);

}  // namespace marquet::core::cpu
