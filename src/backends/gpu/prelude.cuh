// The vocabulary of generated kernels, in CUDA C++ without headers. prelude.cl defines the same words.
typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define RESTRICT __restrict__
#define SHARED_ARRAY __shared__ __align__(16)
#define SHARED
#define THREAD threadIdx.x
#define GROUP blockIdx.x
// Keeps a block behind its branch.
#define RARELY() asm volatile("")
#define BARRIER() __syncthreads()
#define UNROLL _Pragma("unroll")
#define KEEP_LOOP _Pragma("unroll 1")

// Keeps the compiler from putting off a computation.
#define SETTLE(value) asm volatile("" ::"r"((u32)(value)))

// The L2 cache is coherent, so this is safe before AWAIT_INPUTS(). It also keeps the address from being computed later.
FUNCTION void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

struct AnyPointer {
  const void* address;
  template <class T>
  __device__ operator T*() const {
    return (T*)address;
  }
};
#define AS_ANY_POINTER(pointer) (AnyPointer{pointer})

#define shuffle_xor(value, mask) __shfl_xor_sync(0xffffffffu, value, mask)
#define f32_from_bits __uint_as_float
#define bits_of_f32 __float_as_uint
#define f64_from_bits(bits) __longlong_as_double((i64)(bits))
#define bits_of_f64(value) ((u64)__double_as_longlong(value))
#define saturate_i32 __float2int_rz
// These are never merged with an addition.
#define multiply_f32 __fmul_rn
#define multiply_f64 __dmul_rn
// Within two units in the last place.
#define quick_reciprocal(value) __fdividef(1.0f, value)

#define rough_divide __fdividef
#define rough_rsqrt rsqrtf
#define ROUGH_FUNCTION(name, instruction)      \
  FUNCTION f32 name(f32 value) {               \
    asm(instruction " %0, %0;" : "+f"(value)); \
    return value;                              \
  }
ROUGH_FUNCTION(rough_exp2, "ex2.approx.ftz.f32")
ROUGH_FUNCTION(rough_reciprocal, "rcp.approx.ftz.f32")
ROUGH_FUNCTION(rough_tanh, "tanh.approx.f32")

FUNCTION f32 f16_to_f32(u16 bits) {
  f32 value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

FUNCTION u16 f32_to_f16(f32 value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

#if __CUDA_ARCH__ < 900
#define START_NEXT()
#else
// Lets the next kernel start, and fetch its weights, while this one still waits for the one before.
#define START_NEXT() asm volatile("griddepcontrol.launch_dependents;")

// OpenCL has nothing like these.
#define CLUSTER(groups) __attribute__((cluster_dims(groups, 1, 1)))
#define CLUSTER_BARRIER() asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory")

// The same place in the shared memory of another group of the cluster.
template <class T>
FUNCTION T* in_group(T* place, u32 group) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(place) : "r"(group));
  return place;
}
#endif

#if __CUDA_ARCH__ >= 890
FUNCTION u8 to_fp8(f32 value) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
  return (u8)pair;
}

FUNCTION f32 from_fp8(u16 code) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(code));
  return f16_to_f32((u16)pair);
}

#define TO_FP8_OR(value, portable) to_fp8(value)
#define FROM_FP8_OR(code, portable) from_fp8(code)
#endif

#if __CUDA_ARCH__ >= 800
// helpers.cl has the portable forms of these.
#define HAS_NATIVE_HELPERS

FUNCTION u32 pack_f16(f32 low, f32 high) {
  u32 bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

FUNCTION u32 pack_bf16(f32 low, f32 high) {
  u32 bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

FUNCTION u16 f32_to_bf16(f32 value) { return (u16)pack_bf16(value, 0.0f); }

FUNCTION f32 minimum_f32(f32 left, f32 right) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(left) : "f"(right));
  return left;
}

FUNCTION f32 maximum_f32(f32 left, f32 right) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(left) : "f"(right));
  return left;
}
#endif
