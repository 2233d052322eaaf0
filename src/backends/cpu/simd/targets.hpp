#pragma once

// Comes before any Highway header. Each target multiplies the build time, so only the first-class ones are compiled.
#if defined(__x86_64__)
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL)
#else
#define HWY_COMPILE_ONLY_STATIC
#endif

// The version of a function that was compiled for an InstructionSet.
#define MARQUET_FOR_SET(set, function)                                                                                \
  (std::array<decltype(&HWY_STATIC_DISPATCH(function)), 3>{&HWY_STATIC_DISPATCH(function), HWY_CHOOSE_AVX2(function), \
                                                           HWY_CHOOSE_AVX3(function)}                                 \
       .at(static_cast<size_t>(set)))

// For a lambda that takes or returns vectors.
#define MARQUET_INLINED HWY_ATTR __attribute__((always_inline))

// Arrays of vectors stay in registers only if every loop over them is unrolled early.
#define MARQUET_UNROLL _Pragma("GCC unroll 16")
