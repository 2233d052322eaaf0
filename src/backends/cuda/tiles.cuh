// What the tensor-core kernels share: copies into shared memory, and products of fragments. The unit is a chunk of 16
// bytes. Shared memory is addressed by byte offsets. The generator defines FRAGMENT_PRODUCT, an mma.sync instruction,
// and HOPPER, which tells whether products are by warpgroups instead.

extern __shared__ __align__(1024) u8 shared_memory[];

FUNCTION u32 shared_address(u32 offset) { return (u32)__cvta_generic_to_shared(shared_memory) + offset; }

template <class T>
FUNCTION T& shared_at(u32 offset) {
  return *(T*)(shared_memory + offset);
}

// The L1 cache is not coherent, so this must follow the wait for inputs.
FUNCTION void prefetch_near(const void* address) { asm volatile("prefetch.global.L1 [%0];" ::"l"(address)); }

// Copies the first `bytes` of a chunk, and fills the rest with zeros.
FUNCTION void copy_chunk(u32 to, const void* from, i32 bytes) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes));
#else
  shared_at<uint4>(to) = bytes == 16 ? *(const uint4*)from : make_uint4(0, 0, 0, 0);
  for (int byte = 0; byte < bytes % 16; ++byte) shared_at<u8>(to + byte) = ((const u8*)from)[byte];
#endif
}

FUNCTION void end_copy_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int still_pending>
FUNCTION void await_copy_groups() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(still_pending) : "memory");
#endif
}

FUNCTION uint4 chunk_of_f16(const f32* x) {
  return make_uint4(pack_f16(x[0], x[1]), pack_f16(x[2], x[3]), pack_f16(x[4], x[5]), pack_f16(x[6], x[7]));
}

FUNCTION uint4 chunk_of_bf16(const f32* x) {
  return make_uint4(pack_bf16(x[0], x[1]), pack_bf16(x[2], x[3]), pack_bf16(x[4], x[5]), pack_bf16(x[6], x[7]));
}

FUNCTION uint4 chunk_of_tf32(const f32* x) {
  return make_uint4(bits_of_f32(x[0]), bits_of_f32(x[1]), bits_of_f32(x[2]), bits_of_f32(x[3]));
}

template <class Byte>
FUNCTION uint4 chunk_of_bytes(const Byte* x) {
  u32 words[4] = {};
  UNROLL for (int lane = 0; lane < 16; ++lane) words[lane / 4] |= (u32)(u8)x[lane] << lane % 4 * 8;
  return make_uint4(words[0], words[1], words[2], words[3]);
}

template <int count>
FUNCTION f32 largest_magnitude(const f32 (&values)[count]) {
  f32 largest = 0;
  UNROLL for (int n = 0; n < count; ++n) largest = fmaxf(largest, fabsf(values[n]));
  return largest;
}

// Four 8x8 matrices of 16-bit elements. Each lane names one row.
FUNCTION void load_matrices(u32 (&to)[4], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

FUNCTION void load_transposed_matrices(u32 (&to)[4], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

// Spreads the chunks of eight neighbouring rows over all banks, in the way that wgmma expects.
FUNCTION u32 swizzled(u32 offset, u32 row_bytes) { return offset ^ (offset >> 3 & (row_bytes - 16)); }

template <int row_bytes>
FUNCTION u64 describe_matrix(u32 offset, u32 eight_rows_bytes = 8 * row_bytes) {
  constexpr u64 swizzle_mode = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;
  return (shared_address(offset) & 0x3ffff) >> 4 | 1 << 16 | (u64)(eight_rows_bytes >> 4) << 32 | swizzle_mode << 62;
}

// Ordinary stores to shared memory need this before warpgroup products read them.
FUNCTION void publish_stores() {
  if constexpr (HOPPER) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

FUNCTION void open_products() {
  if constexpr (HOPPER) asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

FUNCTION void commit_products() {
  if constexpr (HOPPER) asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// The compiler must not move a use of the sums into the time that products are writing them.
template <int count>
FUNCTION void hold(Sum* sums) {
  UNROLL for (int n = 0; n < count; ++n) asm volatile("" : SUM(sums[n])::"memory");
}

template <int still_pending, int count>
FUNCTION void await_products(Sum* sums) {
  if constexpr (HOPPER) asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(still_pending) : "memory");
  if (HOPPER && still_pending == 0) hold<count>(sums);
}

// Adds the product of 16 rows and 8 columns, two chunks deep, to four sums of each lane.
FUNCTION void multiply_fragments(Sum* sums, const u32 (&rows)[4], u32 first, u32 second) {
#if __CUDA_ARCH__ >= 800
  asm(FRAGMENT_PRODUCT " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : SUM(sums[0]), SUM(sums[1]), SUM(sums[2]), SUM(sums[3])
      : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(first), "r"(second));
#else
  UNROLL for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : SUM(sums[0]), SUM(sums[1]), SUM(sums[2]), SUM(sums[3])
        : "r"(rows[2 * half]), "r"(rows[2 * half + 1]), "r"(half == 0 ? first : second));
  }
#endif
}

// Tensor cores take 11 bits of an f32. Two such parts hold 22, and three products of parts give an f32 product.
// The high part is always finite, so that an infinity takes part in one product only.
FUNCTION void split_f32(u32 bits, u32& high, u32& low) {
  const f32 value = f32_from_bits(bits);
  // Rounding makes the low parts cancel over a sum.
  high = (bits_of_f32(fminf(fmaxf(value, -3.4e38f), 3.4e38f)) + 0x1000) & 0xffffe000;
  low = bits_of_f32(value - f32_from_bits(high));
}
