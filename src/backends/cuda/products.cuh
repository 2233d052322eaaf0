// The products of one stage of a matrix product or convolution. tiling.hpp explains the terms.
//
// The generator defines the constants used here; block_slot() and tap_slot(), which give where a block's first row
// and a tap lie in the patch; and on Hopper multiply_warpgroup(), a wgmma instruction.
// A stage holds a patch of the input and then the weights of every tap, in `parts` copies, high before low.

constexpr int tile_rows = warpgroups * row_blocks * 64;
constexpr int lane_sums = columns / 2;
constexpr int slab_products = slab_bytes / 32;
constexpr int weights_start = patch_bytes;
constexpr int tap_bytes = columns * slab_bytes;
constexpr int weights_bytes = parts * taps * tap_bytes;

using Sums = Sum[row_blocks][lane_sums];

FUNCTION u32 swizzled(u32 offset) { return swizzled(offset, slab_bytes); }

template <int still_pending>
FUNCTION void await_products(Sums& sums) {
  await_products<still_pending, row_blocks * lane_sums>(&sums[0][0]);
}

// Each lane holds a run of `width` neighbouring columns, at every fourth pair of its sums from `run` on. Afterwards the
// lanes of `width` neighbouring rows each hold one of those columns, in all of those rows.
template <int width>
FUNCTION void transpose_run(Sum* run) {
  UNROLL for (int bit = 1; bit < width; bit *= 2) {
    const bool is_upper = (THREAD / 4 & bit) != 0;
    UNROLL for (int n = 0; n < width; ++n) {
      if ((n & bit) != 0) continue;
      Sum &low = run[n / 2 * 4 + n % 2], &high = run[(n + bit) / 2 * 4 + (n + bit) % 2];
      const Sum received = shuffle_xor(is_upper ? low : high, 4 * bit);
      low = is_upper ? received : low;
      high = is_upper ? high : received;
    }
  }
}

FUNCTION int first_block() { return warpgroups == 1 ? 0 : __shfl_sync(~0u, THREAD / 128, 0) * row_blocks; }

// A stage takes this many products, each of one tap and two chunks deep. These give their offsets in it.
constexpr int products = taps * slab_products;
FUNCTION int input_offset(int product) {
  return tap_slot(product / slab_products) * slab_bytes + product % slab_products * 32;
}
FUNCTION int weights_offset(int product, int part) {
  return (part * taps + product / slab_products) * tap_bytes + product % slab_products * 32;
}

using Rows = u32[row_blocks][4];

FUNCTION void load_rows(Rows& rows, u32 stage, int product) {
  const int lane = THREAD % 32, line = THREAD % 128 / 32 * 2 + lane / 8 % 2;
  UNROLL for (int block = 0; block < row_blocks; ++block) {
    const int slot = block_slot(first_block() + block) + line * line_slots + lane % 8;
    load_matrices(rows[block], stage + swizzled(slot * slab_bytes + lane / 16 * 16 + input_offset(product)));
  }
}

// Starts the product of rows in registers with a part of the weights.
FUNCTION void multiply_rows(Sums& sums, const Rows& rows, u32 stage, int product, int part, bool adds) {
#if HOPPER
  const u64 weights =
      describe_matrix<slab_bytes>(stage + weights_start, 8 * slab_bytes) + weights_offset(product, part) / 16;
  UNROLL for (int block = 0; block < row_blocks; ++block) multiply_warpgroup(sums[block], rows[block], weights, adds);
#else
  const int lane = THREAD % 32, offset = (lane / 16 * 8 + lane % 8) * slab_bytes + lane / 8 % 2 * 16;
  UNROLL for (int n = 0; n < row_blocks * lane_sums && !adds; ++n) sums[n / lane_sums][n % lane_sums] = 0;
  UNROLL for (int pair = 0; pair < columns / 16; ++pair) {
    u32 both[4];
    load_matrices(both,
                  stage + weights_start + swizzled(offset + weights_offset(product, part)) + pair * 16 * slab_bytes);
    UNROLL for (int block = 0; block < row_blocks; ++block) {
      multiply_fragments(sums[block] + 8 * pair, rows[block], both[0], both[1]);
      multiply_fragments(sums[block] + 8 * pair + 4, rows[block], both[2], both[3]);
    }
  }
#endif
}

FUNCTION void multiply_stage(Sums& sums, u32 stage) {
#if HOPPER
  const u64 weights = describe_matrix<slab_bytes>(stage + weights_start, 8 * slab_bytes);
  u64 inputs[row_blocks];
  UNROLL for (int block = 0; block < row_blocks; ++block) {
    inputs[block] =
        describe_matrix<slab_bytes>(stage + block_slot(first_block() + block) * slab_bytes, line_slots * slab_bytes);
  }
  open_products();
  UNROLL for (int product = 0; product < products; ++product) {
    UNROLL for (int block = 0; block < row_blocks; ++block) {
      multiply_warpgroup(sums[block], inputs[block] + input_offset(product) / 16,
                         weights + weights_offset(product, 0) / 16, true);
    }
  }
  commit_products();
#else
  _Pragma("unroll 4") for (int product = 0; product < products; ++product) {
    Rows rows;
    load_rows(rows, stage, product);
    multiply_rows(sums, rows, stage, product, 0, true);
  }
#endif
}

// Tensor cores round each sum toward zero. So runs of products are short, take the small terms first, and are added
// up here.
FUNCTION void multiply_split_stage(Sums& sums, u32 stage) {
  constexpr int run = products % 3 == 0 ? 3 : 4;
  UNROLL for (int first = 0; first < products; first += run) {
    Sums partial;
    Rows high[run], low[run];
    UNROLL for (int n = 0; n < run && first + n < products; ++n) load_rows(low[n], stage, first + n);
    UNROLL for (int n = 0; n < run && first + n < products; ++n) {
      UNROLL for (int k = 0; k < 4 * row_blocks; ++k)
          split_f32(low[n][k / 4][k % 4], high[n][k / 4][k % 4], low[n][k / 4][k % 4]);
      open_products();
      multiply_rows(partial, low[n], stage, first + n, 0, n > 0);
      multiply_rows(partial, high[n], stage, first + n, 1, true);
    }
    UNROLL for (int n = 0; n < run && first + n < products; ++n)
        multiply_rows(partial, high[n], stage, first + n, 0, true);
    commit_products();
    await_products<0>(partial);
    UNROLL for (int n = 0; n < row_blocks * lane_sums; ++n) sums[n / lane_sums][n % lane_sums] +=
        partial[n / lane_sums][n % lane_sums];
  }
}
