// Functions written in the vocabulary of the preludes, for both languages. `idx` and `uidx` are the index types.

// For a dividend that is not negative.
FUNCTION idx quotient(idx left, idx right) { return (idx)((uidx)left / (uidx)right); }
FUNCTION idx modulo(idx left, idx right) { return (idx)((uidx)left % (uidx)right); }

FUNCTION idx floor_quotient(idx left, idx right) { return left < 0 ? ~quotient(~left, right) : quotient(left, right); }
FUNCTION idx floor_modulo(idx left, idx right) { return left - floor_quotient(left, right) * right; }
FUNCTION idx lesser(idx left, idx right) { return left < right ? left : right; }
FUNCTION idx greater(idx left, idx right) { return left < right ? right : left; }

// The same word, but NVIDIA's optimiser cannot tell.
FUNCTION u32 hidden(u32 word) {
#if defined(__CUDA_ARCH__) || defined(__NV_CL_C_VERSION)
  asm("mov.b32 %0, %1;" : "=r"(word) : "r"(word));
#endif
  return word;
}

FUNCTION f32 bf16_to_f32(u16 bits) { return f32_from_bits((u32)bits << 16); }

FUNCTION f32 rough_exp(f32 value) { return rough_exp2(value * 1.44269504f); }

// A minimax fit, within 6.4e-5 of erf in relative terms. The polynomial would turn back beyond the clamp.
FUNCTION f32 rough_erf(f32 value) {
  const f32 square = fmin(value * value, 25.0f);
  return rough_tanh(value * fma(square, fma(square, -0.00162175f, 0.10365757f), 1.12830749f));
}

// Whether a finite value rounds to infinity.
FUNCTION bool overflows_f16(f32 value) { return fabs(value) >= 65520.0f && fabs(value) <= 3.40282347e38f; }
FUNCTION bool overflows_bf16(f32 value) { return (bits_of_f32(value) & 0x7fff8000u) == 0x7f7f8000u; }

// round(value / scale) + zero, for a value held between two bounds. One correction by the exact remainder gives the
// rounded quotient, and adding 1.5 * 2^23 leaves the nearest integer in the low bits.
FUNCTION u32 nearest_code(f32 value, f32 least, f32 most, f32 scale, f32 inverse, f32 zero) {
  const f32 held = fmin(fmax(value, least), most), estimate = multiply_f32(held, inverse);
  return bits_of_f32(fma(fma(-estimate, scale, held), inverse, estimate) + 12582912.0f) + (u32)(i32)zero;
}

#ifndef TO_FP8_OR
#define TO_FP8_OR(value, portable) (portable)
#define FROM_FP8_OR(code, portable) (portable)
#endif

#ifndef HAS_NATIVE_HELPERS
FUNCTION u16 f32_to_bf16(f32 value) {
  const u32 bits = bits_of_f32(value);
  return (u16)(value != value ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}

FUNCTION u32 pack_f16(f32 low, f32 high) { return f32_to_f16(low) | (u32)f32_to_f16(high) << 16; }
FUNCTION u32 pack_bf16(f32 low, f32 high) { return f32_to_bf16(low) | (u32)f32_to_bf16(high) << 16; }
FUNCTION f32 minimum_f32(f32 left, f32 right) { return left != left || left < right ? left : right; }
FUNCTION f32 maximum_f32(f32 left, f32 right) { return left != left || left > right ? left : right; }
#endif
