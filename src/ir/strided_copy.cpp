#include "ir/strided_copy.hpp"

#include <algorithm>

#include "base/parallel.hpp"

namespace marquet::core {
namespace {

// Works on blocks of 16 rows, so that a transpose uses all of each cache line that it reads.
template <class From, class To, class Convert>
void copy_rows(const std::byte* from, Integers extents, Integers strides, const Array& to, Convert convert) {
  while (!extents.empty() && extents.back() == 1) extents.pop_back();
  const int64_t length = extents.empty() ? 1 : extents.back(), step = extents.empty() ? 0 : strides[extents.size() - 1];
  const int64_t rows = to.size() / length, blocks = (rows + 15) / 16;
  const int64_t tasks = std::clamp<int64_t>(to.size() >> 18, 1, blocks);
  parallel_for(tasks, [&](int64_t task) {
    for (int64_t block = blocks * task / tasks; block < blocks * (task + 1) / tasks; ++block) {
      const int64_t count = std::min<int64_t>(16, rows - block * 16);
      const From* starts[16];
      for (int64_t row = 0; row < count; ++row) {
        starts[row] = reinterpret_cast<const From*>(from);
        for (int64_t axis = std::ssize(extents) - 2, rest = block * 16 + row; axis >= 0; rest /= extents[axis--]) {
          starts[row] += rest % extents[axis] * strides[axis];
        }
      }
      for (int64_t first = 0; first < length; first += 64) {
        const int64_t last = std::min(first + 64, length);
        for (int64_t row = 0; row < count; ++row) {
          To* out = to.as<To>() + (block * 16 + row) * length;
          for (int64_t n = first; n < last; ++n) out[n] = convert(starts[row][n * step]);
        }
      }
    }
  });
}

}  // namespace

void copy_strided(Type type, const std::byte* from, const Integers& extents, const Integers& strides, const Array& to) {
  const auto same = [](auto bits) { return bits; };
  if (to.size() == 0) return;
  if (type != to.type && to.type == f16) return copy_rows<float, uint16_t>(from, extents, strides, to, to_f16_bits);
  if (type != to.type && to.type == bf16) return copy_rows<float, uint16_t>(from, extents, strides, to, to_bf16_bits);
  invariant(type == to.type, "a strided copy cannot make this conversion");
  if (size_of(type) == 1) return copy_rows<uint8_t, uint8_t>(from, extents, strides, to, same);
  if (size_of(type) == 2) return copy_rows<uint16_t, uint16_t>(from, extents, strides, to, same);
  if (size_of(type) == 4) return copy_rows<uint32_t, uint32_t>(from, extents, strides, to, same);
  copy_rows<uint64_t, uint64_t>(from, extents, strides, to, same);
}

}  // namespace marquet::core
