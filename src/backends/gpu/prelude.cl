// The vocabulary of generated kernels, in OpenCL C 1.2. prelude.cuh defines the same words.
#pragma OPENCL FP_CONTRACT OFF

typedef char i8;
typedef uchar u8;
typedef short i16;
typedef ushort u16;
typedef int i32;
typedef uint u32;
typedef long i64;
typedef ulong u64;
typedef float f32;
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif

#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define FUNCTION static inline __attribute__((unused))
#define GLOBAL __global
#define RESTRICT restrict
#define SHARED_ARRAY __local __attribute__((aligned(16)))
#define SHARED __local
#define THREAD get_local_id(0)
#define GROUP get_group_id(0)
#define RARELY()
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define UNROLL _Pragma("unroll")
#define KEEP_LOOP _Pragma("unroll 1")
#define AWAIT_INPUTS()
#define START_NEXT()
#define AS_ANY_POINTER(pointer) (__global void*)pointer

#define make_uint2(x, y) ((uint2)((u32)(x), (u32)(y)))
#define make_uint4(x, y, z, w) ((uint4)((u32)(x), (u32)(y), (u32)(z), (u32)(w)))
#define make_int4(x, y, z, w) ((int4)(x, y, z, w))
#define make_float4(x, y, z, w) ((float4)(x, y, z, w))
#define f32_from_bits(bits) as_float((u32)(bits))
#define bits_of_f32(value) as_uint(value)
#define f64_from_bits(bits) as_double((u64)(bits))
#define bits_of_f64(value) as_ulong(value)
#define multiply_f32(left, right) ((left) * (right))
#define multiply_f64(left, right) ((left) * (right))
#define quick_reciprocal(value) (1.0f / (value))
// The native_ functions promise no accuracy at all.
#define rough_reciprocal quick_reciprocal
#define rough_divide(left, right) ((left) / (right))
#define rough_rsqrt rsqrt
#define rough_exp2 exp2
#define rough_tanh tanh

FUNCTION i32 saturate_i32(f32 value) { return value != value ? 0 : convert_int_sat(value); }

// These two need no cl_khr_fp16.
FUNCTION f32 f16_to_f32(u16 bits) { return vload_half(0, (const __private half*)&bits); }

FUNCTION u16 f32_to_f16(f32 value) {
  u16 bits;
  vstore_half_rte(value, 0, (__private half*)&bits);
  return bits;
}
