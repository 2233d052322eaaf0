#include "backends/cpu/formula/tile.hpp"

namespace marquet::core::cpu {

const Number* Chunk::spread_out(Cells values, Spread spread, Scratch& scratch) const {
  if (count(values.spread) == count(spread)) return values.data;
  auto* const all = scratch.take<Number>(count(spread));
  const int64_t length = values.spread == by_nothing ? count(spread) : width(spread);
  for (int64_t row = 0, done = 0; done < count(spread); ++row, done += length) {
    if (values.spread == by_column) {
      std::copy_n(values.data, length, all + done);
    } else {
      std::fill_n(&all[done].integer, length, values.data[row].integer);
    }
  }
  return all;
}

}  // namespace marquet::core::cpu
