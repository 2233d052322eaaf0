#include "backends/cuda/elements.hpp"

#include <embedded/cuda_templates.hpp>

namespace marquet::core::cuda {
namespace {

std::string_view instruction_name(Type type) {
  switch (type) {
    case f16:
      return "f16";
    case bf16:
      return "bf16";
    case f32:
      return "tf32";
    case i8:
      return "s8";
    case u8:
      return "u8";
    default:
      return "e4m3";
  }
}

std::string_view sum_name(Type type) { return is_byte(type) ? "s32" : "f32"; }

}  // namespace

std::optional<Elements> Elements::choose(Type input, Type weights, Type multiply, const Hardware& hardware) {
  if (input == f32 && (multiply == f16 || hardware.architecture >= 80)) return Elements{multiply, multiply};
  if (multiply == f8e4m3fn) return Elements{multiply, multiply};
  if (is_byte(input) && is_byte(weights) && hardware.architecture >= 80) return Elements{input, weights};
  return {};
}

std::string Elements::tiles_source(bool by_warpgroup) const {
  return fmt::format(
      "#define HOPPER {7:d}\ntypedef {0} Sum;\n#define SUM(sum) \"+{1}\"(sum)\n"
      "#define FRAGMENT_PRODUCT \"mma.sync.aligned.m16n8k{2}.row.col.{3}.{4}.{5}.{3}\"\n{6}",
      is_byte(input) ? "i32" : "f32", is_byte(input) ? 'r' : 'f', 2 * lanes(), sum_name(input), instruction_name(input),
      instruction_name(weights), embedded::tiles_cuh, by_warpgroup);
}

std::string Elements::warpgroup_product(std::string_view name, int64_t columns, bool transposed) const {
  const int64_t count = columns / 2;
  std::string registers, sums;
  for (int n = 0; n < count; ++n) {
    registers += fmt::format("{}%{}", n == 0 ? "" : ", ", n);
    sums += fmt::format("{}SUM(sums[{}])", n == 0 ? "" : ", ", n);
  }
  // Floats take a sign for each operand, and 16-bit ones in shared memory also whether they are transposed.
  const auto function = [&](std::string_view input_type, std::string_view operand, std::string_view bindings,
                            const std::string& transposes) {
    return fmt::format(
        "FUNCTION void {}(Sum* sums, {} input, u64 weights, int adds) {{\n"
        "  asm volatile(\"{{.reg .pred adds; setp.ne.b32 adds, %{}, 0; wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} "
        "{{{}}}, {}, %{}, adds{}{};}}\"\n      : {} : \"r\"(adds), \"l\"(weights), {});\n}}\n",
        name, input_type, count, columns, 2 * lanes(), sum_name(input), instruction_name(input),
        instruction_name(weights), registers, operand, count + 1, is_byte(input) ? "" : ", 1, 1",
        bytes() == 2 ? transposes : std::string(), sums, bindings);
  };
  return function("u64", fmt::format("%{}", count + 2), R"("l"(input))", fmt::format(", 0, {:d}", transposed)) +
         function("const u32*", fmt::format("{{%{}, %{}, %{}, %{}}}", count + 2, count + 3, count + 4, count + 5),
                  R"("r"(input[0]), "r"(input[1]), "r"(input[2]), "r"(input[3]))", fmt::format(", {:d}", transposed));
}

}  // namespace marquet::core::cuda
