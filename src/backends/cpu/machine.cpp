#include "backends/cpu/machine.hpp"

#include <hwy/targets.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>

#include "base/error.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace marquet::core::cpu {
namespace {

struct Level {
  std::string name;
  bool is_present;
  InstructionSet set;
  bool has_byte_dot = false, has_bf16_dot = false, has_amx = false;
};

#if defined(__x86_64__)
constexpr bool byte_dot_is_signed = false;

// Linux gives a process the tile registers only on request.
bool may_use_amx() {
  constexpr int request_permission = 0x1023, tile_data = 18;
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}

// Since its first with AVX-512, AMD's cores have two adders beside their two multipliers. Intel's share their ports.
bool has_spare_adders() { return __builtin_cpu_is("amd") != 0; }

std::vector<Level> levels() {
  const auto has = [](int subleaf, int word, int bit) {
    std::array<unsigned, 4> words{};
    __get_cpuid_count(7, subleaf, words.data(), &words[1], &words[2], &words[3]);
    return (words[word] >> bit & 1) != 0;
  };
  const int64_t targets = hwy::SupportedTargets();
  const bool avx2 = (targets & HWY_AVX2) != 0, avx512 = (targets & HWY_AVX3) != 0;
  const bool avx_vnni = has(1, 0, 4), vnni = has(0, 2, 11), bf16 = has(1, 0, 5), amx = has(0, 3, 22) && has(0, 3, 25);
  return {{"baseline", true, InstructionSet::baseline},
          {"avx2", avx2, InstructionSet::avx2},
          {"avx2_vnni", avx2 && avx_vnni, InstructionSet::avx2, true},
          {"avx512", avx512, InstructionSet::avx512},
          {"avx512_vnni", avx512 && vnni, InstructionSet::avx512, true},
          {"avx512_bf16", avx512 && vnni && bf16, InstructionSet::avx512, true, true},
          {"amx", avx512 && vnni && bf16 && amx && may_use_amx(), InstructionSet::avx512, true, true, true}};
}
#else
constexpr bool byte_dot_is_signed = true;

bool has_spare_adders() { return false; }

std::vector<Level> levels() {
  std::vector<Level> all{{"baseline", true, InstructionSet::baseline}};
#if defined(__aarch64__)
  all.push_back({"neon_dot", (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0, InstructionSet::baseline, true});
#endif
  return all;
}
#endif

Level best_level() {
  const char* const variable = std::getenv("MARQUET_CPU_LEVEL");
  const std::string cap = variable == nullptr ? "" : variable;
  const std::vector<Level> all = levels();
  Level best = all.front();
  std::vector<std::string> names;
  for (const Level& level : all) {
    if (level.is_present) best = level;
    if (level.name == cap) return best;
    names.push_back(level.name);
  }
  require(cap.empty(), "MARQUET_CPU_LEVEL is \"{}\", but must be one of {}", cap, names);
  return best;
}

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

// Many Arm boards report nothing.
int64_t cache_bytes(int name, int64_t typical) {
  const int64_t reported = sysconf(name);
  return reported > 0 ? reported : typical;
}

}  // namespace

Machine Machine::detect() {
  const Level level = best_level();
  Machine machine{.name = processor_name(),
                  .level = level.name,
                  .has_byte_dot = level.has_byte_dot,
                  .has_bf16_dot = level.has_bf16_dot,
                  .has_amx = level.has_amx,
                  .has_spare_adders = cpu::has_spare_adders(),
                  .byte_dot_is_signed = cpu::byte_dot_is_signed,
                  .level1_bytes = cache_bytes(_SC_LEVEL1_DCACHE_SIZE, 32 << 10),
                  .level2_bytes = cache_bytes(_SC_LEVEL2_CACHE_SIZE, 512 << 10)};
  for (const auto add : {add_chain_kernels, add_product_kernels, add_narrow_product_kernels, add_paired_product_kernels,
                         add_tail_kernels, add_copy_kernels, add_nibble_kernels, add_winograd_kernels, add_row_kernels,
                         add_cell_kernels}) {
    add(level.set, machine.kernels);
  }
  return machine;
}

}  // namespace marquet::core::cpu
