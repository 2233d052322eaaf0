#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

// The inner loops, compiled once for each instruction set. They know nothing of formulas, shapes or threads.
namespace marquet::core::cpu {

enum class InstructionSet : uint8_t { baseline, avx2, avx512 };  // On Arm the baseline is NEON.

// Row n starts at base + offsets[n], and its elements are contiguous. All offsets and strides here count bytes.
struct Rows {
  std::byte* base = nullptr;
  const int64_t* offsets = nullptr;

  template <class T>
  T* row(int64_t number) const {
    return reinterpret_cast<T*>(base + offsets[number]);
  }
  Rows operator+(int64_t bytes) const { return {base + bytes, offsets}; }
};

// Rows that are evenly spaced.
struct Matrix {
  std::byte* data;
  int64_t pitch;

  template <class T>
  T* row(int64_t number) const {
    return reinterpret_cast<T*>(data + number * pitch);
  }
};

// Gives round(x / scale) + zero, for x held between low and high, and 0 for NaN.
struct Quantizer {
  // Nothing if the numbers are so large that this would not be exact.
  static std::optional<Quantizer> of(float scale, float zero, float lowest_code, float highest_code) {
    const auto is_code = [](float value) { return std::abs(value) <= 65536 && value == std::round(value); };
    if (!(scale > 1e-20F && scale < 1e20F) || !is_code(zero) || !is_code(lowest_code) || !is_code(highest_code))
      return {};
    return Quantizer{(lowest_code - zero) * scale, (highest_code - zero) * scale, scale, 1 / scale, zero};
  }

  bool takes_nan_to_low() const { return low == -zero * scale; }

  float low, high, scale, reciprocal, zero;
};

// One step of a chain, which is a program for a machine with one register of 32-bit lanes. A step fetches an operand
// and acts on the register with it.
struct ChainStep {
  enum Fetch : uint8_t {
    none,
    constant,    // `operand` is the bits themselves.
    slot,        // What `save` put aside.
    uniform,     // From here on, `operand` picks a Rows. This reads the first element of the first row.
    per_row,     // The first element of each row.
    per_column,  // The first row.
    lanes,
    from_u8,
    from_i8,
    from_u16,
    from_i16,
    from_f16,
    from_bf16,
    window,           // As `lanes`, but only some columns are in memory.
    window_by_pairs,  // Likewise, and they are every other element.
  };
  // clang-format off
  enum Action : uint8_t {
    take, save, store, store_u8, store_i8, store_u16, store_i16, store_f16, store_bf16,
    // On floats. The operand of at_least and at_most is not NaN.
    add, subtract, multiply, divide, minimum, maximum, at_least, at_most, equal, less, less_equal,
    power, atan2, remainder,
    floor, ceil, round, sqrt, to_integer, round_f16, round_bf16,
    // On integers.
    add_integer, subtract_integer, multiply_integer, minimum_integer, maximum_integer, equal_integer, less_integer,
    bit_and, bit_or, bit_xor, shift_left, shift_right, shift_right_unsigned, abs_integer, to_float,
    // Keeps the register where slot 0 is not zero, and takes the operand elsewhere.
    select,
    // Functions of floats.
    exp, expm1, log, log1p, sin, cos, tan, tanh, erf, sigmoid, swish,
    // From a byte to an unsigned byte, by the table of 256 at the base of the operand.
    look_up,
    // These fetch for themselves.
    take_lanes, add_constant, multiply_constant, at_least_constant, add_column, multiply_column, subtract_integer_column,
    // x / 2 * (1 + erf(x * operand))
    gelu,
    // These take a step for each of their constants: low, high, scale, 1 / scale and zero; or zero and scale.
    quantize, dequantize,
    // The same for a scale and a zero that are uniform operands, with a step for each and then for low and high.
    quantize_by,
    // (lanes - column) * column, from integers to floats, with a step for each of the three operands.
    scale_sums,
  };
  // clang-format on
  Fetch fetch;
  Action action;
  uint32_t operand;
};

// A chain works on this many rows at once, so its tables of rows repeat their last entry up to a multiple of it.
constexpr int64_t chain_rows = 8;
constexpr int64_t chain_slot_bytes = chain_rows * 64;

// Columns [first, last) are read, and the others are `fill`.
struct Window {
  int32_t first, last;
  uint32_t fill;
};

struct Chain {
  std::span<const ChainStep> steps;
  const Rows* operands;
  const Window* windows;  // By operand.
  int64_t rows, columns;
  std::byte* slots;
};

// What a product multiplies. A lane always holds four bytes, which may be several consecutive factors.
enum class Multiplier : uint8_t {
  f32,
  per_lane,   // f32, but each column has an input of its own: a depthwise convolution.
  per_group,  // Likewise, but a stretch goes through the inputs of a group of lanes: a convolution with small groups.
  f32_pairs,  // f32, with two steps in three sharing a multiplication. Input rows are balanced, and in one stretch.
  bf16_pairs,
  i16_pairs,
  byte_quads,  // Signed weights. The input is unsigned on x86 and signed on Arm.
  bf16_tiles,  // The same as pairs and quads, on AMX. Stretches are whole cache lines.
  byte_tiles,
};

// Contiguous bytes of each input row.
struct Stretch {
  int64_t first, last;
};

// What is done to a finished sum before it is stored, in this order.
struct Finish {
  const std::byte* bias = nullptr;  // Of the type of the sums. The rest is for floats only.
  Rows residual = {};
  // The sum x becomes clamp(x), or x * clamp(x * slope + intercept) if it is gated.
  bool clamps = false, is_gated = false;
  float low = 0, high = 0, slope = 0, intercept = 0;
};

// What balancing took out of a row, and what pairing its steps adds to each of its sums.
struct RowTerms {
  float surplus, scale;
};
struct Pairing {
  bool is_paired = false;  // If not, the steps are taken singly.
  const RowTerms* rows = nullptr;
  const float* columns = nullptr;  // A vector of surpluses and one of scales, in turn. Null for partial sums.
};

class Lookahead;
struct Tail;

// Rows of input times one panel of weights, which is at most `panel_vectors` wide and is read in whole vectors.
struct Product {
  Rows input;
  int64_t rows, columns;
  std::span<const Stretch> stretches;
  const std::byte* weights;
  int64_t pitch;  // From one lane's worth of factors to the next.
  Rows output;
  Rows earlier = {};  // Partial sums to add.
  Finish finish = {};
  std::span<const std::byte> upcoming = {};  // Weights to bring into the cache meanwhile.
  Lookahead* lookahead = nullptr;
  bool prefetches_finish = false;  // Whether to ask for the rows of output and residual before computing them.
  Pairing pairing = {};
  const Tail* tail = nullptr;  // It follows `finish`, and writes the output.
};
using ProductKernel = void (*)(const Product&);

// A panel of 4-bit weights. Each block of steps of the sum has a row of scales, perhaps a row of zero points, and rows
// of lanes that hold the codes for eight steps.
struct Nibbles {
  const std::byte* data;
  int64_t pitch, depth, block;
  bool has_zeros;
  float zero;  // If it has no rows of them.
};

// A square of vectors that Winograd's transforms read or write.
struct Square {
  std::byte* data;
  int64_t down, across;
};
using WinogradTransform = void (*)(const Square& from, const Square& to, int64_t vectors);
// Transforms a line of tiles that lie `line.pitch` apart, and finishes them as a product would. The rows of `line` are
// one or more lines of `width` outputs. Tells whether all sums were finite.
using WinogradOutput = bool (*)(const Square& from, const Product& line, int64_t width);

// What happens to elements as they are copied. Only processors that multiply bf16 are asked to make it.
struct Conversion {
  enum Kind : uint8_t { of_bytes, of_words, u8_to_f32, i8_to_f32, f32_to_bf16, f32_to_codes };
  Kind kind;
  Quantizer quantizer = {};
};

enum class Fold : uint8_t { add, multiply, minimum, maximum };
enum class RowFunction : uint8_t { softmax, softmax_or_zero, log_softmax, standardize, root_mean_square };

struct CellKernels;

struct Kernels {
  int64_t lanes;
  void (*chain)(const Chain&);
  const CellKernels* cells;

  int64_t panel_vectors;
  ProductKernel (*product)(Multiplier);
  ProductKernel (*narrow_product)(Multiplier);
  void (*tail)(const Product&, Matrix sums, int64_t first_row, int64_t rows, int64_t first_column, int64_t columns);
  // These three are null where there are too few registers. The last two tell whether the numbers may be paired.
  ProductKernel paired_product;
  // It writes rows in whole fours, and up to a vector beyond the end of each.
  bool (*balance_rows)(Rows input, std::span<const Stretch> stretches, int64_t rows, Rows output, RowTerms* terms);
  // In place. It adds, for each step, the columns in which that step's weight is not small.
  bool (*balance_columns)(std::byte* weights, int64_t pitch, int64_t depth, float* terms, int32_t* weighty);
  // One row times a panel, and the panel as floats.
  void (*multiply_nibbles)(const Nibbles&, const float* input, float* sums);
  void (*widen_nibbles)(const Nibbles&, std::byte* to);
  // By the side of the output tile, 2 or 4.
  WinogradTransform (*winograd_weights)(int64_t side);
  WinogradTransform (*winograd_taps)(int64_t side);  // Undoes that of the weights.
  WinogradTransform (*winograd_input)(int64_t side);
  WinogradOutput (*winograd_output)(int64_t side);

  // to.row(c)[r] = from.row(r)[c], for elements of four bytes.
  void (*transpose)(Rows from, Rows to, int64_t rows, int64_t columns);
  // The same for elements of one or two bytes.
  void (*transpose_narrow)(int64_t size, Rows from, Rows to, int64_t rows, int64_t columns);
  void (*copy_rows)(const Conversion&, Matrix from, Matrix to, int64_t rows, int64_t columns);
  // These two write whole cache lines without bringing them in. Another thread sees those only after a fence.
  void (*transpose_streamed)(Rows from, Rows to, int64_t rows, int64_t columns);
  void (*stream)(const std::byte* from, int64_t bytes, std::byte* to);
  // Fold floats into `totals`, which has an entry for each column or for each row.
  void (*fold_down)(Fold, Matrix values, int64_t rows, int64_t columns, float* totals);
  void (*fold_across)(Fold, Matrix values, int64_t rows, int64_t columns, float* totals);
  // The two matrices of floats may be the same.
  void (*normalize)(RowFunction, Matrix from, Matrix to, int64_t rows, int64_t columns, float epsilon);
};

// Each file of this folder fills in its own entries.
void add_chain_kernels(InstructionSet set, Kernels& kernels);
void add_cell_kernels(InstructionSet set, Kernels& kernels);
void add_product_kernels(InstructionSet set, Kernels& kernels);
void add_narrow_product_kernels(InstructionSet set, Kernels& kernels);
void add_paired_product_kernels(InstructionSet set, Kernels& kernels);
void add_tail_kernels(InstructionSet set, Kernels& kernels);
void add_copy_kernels(InstructionSet set, Kernels& kernels);
void add_nibble_kernels(InstructionSet set, Kernels& kernels);
void add_winograd_kernels(InstructionSet set, Kernels& kernels);
void add_row_kernels(InstructionSet set, Kernels& kernels);

}  // namespace marquet::core::cpu
