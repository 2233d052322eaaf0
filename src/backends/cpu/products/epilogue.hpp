#pragma once

#include "backends/cpu/formula/program.hpp"
#include "backends/cpu/products/tail_parts.hpp"

namespace marquet::core::cpu {

// Whether a load or store has no guards, takes no position from data, and reaches elements of this type.
bool is_regular(const Instruction& access, Type type, std::span<const Type> types);
// Whether it is regular, and its columns are neighbours in memory.
bool is_plain(const Instruction& access, const Shape& shape, Type type, std::span<const Type> types);
// Whether an access is the same in all rows of a group.
bool is_per_column(const Instruction& access, const Shape& shape);
Access plain_access(const Instruction& access, const Shape& shape, const Binding& binding);
// The access of an operand that is nothing but a plain load of floats.
std::optional<Access> floats_in_place(const Operand& operand, const Binding& binding);

// An epilogue, divided between what a product kernel does in registers and a tail. One that has no such form is all
// `rest`, which is interpreted.
struct EpilogueParts {
  EpilogueParts(const Formula& epilogue, const Shape& domain, std::span<const Type> types, Multiplier multiplier);

  Shape domain;
  std::optional<Instruction> bias, residual, store;  // There is a store only if there is no rest.
  Finish clamp;
  std::optional<TailParts> tail;
  std::optional<Formula> rest;
};

class Epilogue {
 public:
  Epilogue(const EpilogueParts& parts, const Binding& binding);

  // Tells a product how to finish a tile. Its output is left as it is if there is a rest to run.
  void direct(Product& product, const Tile& tile, Context& context) const;
  void run_rest(const Tile& tile, Matrix sums, const Context& context) const {
    if (rest_) rest_->run(tile, {&sums, 1}, context);
  }
  void look_ahead(const Tile& tile, Lookahead& lookahead, Context& context) const;
  // Adds the rows that `direct` gives, for callers whose kernel does not prefetch them.
  void look_ahead_directly(const Tile& tile, int64_t rows, Lookahead& lookahead, Context& context) const;
  bool stores() const { return store_.has_value(); }
  bool has_tail() const { return tail_.has_value(); }
  bool has_rest() const { return rest_.has_value(); }

 private:
  std::optional<Access> bias_, residual_, store_;
  std::optional<Tail> tail_;
  std::optional<Access> offsets_, scales_, late_bias_;  // The tail's.
  std::array<std::optional<Access>, 2> addends_;
  Finish clamp_;
  std::optional<Program> rest_;
};

}  // namespace marquet::core::cpu
