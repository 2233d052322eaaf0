// One tile of a matrix product or convolution on tensor cores. tiling.hpp explains the terms.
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
// While the stages are reused, one is always being read.
constexpr int stages_ahead = reuses_stages ? stages - 1 : stages;

using Sums = Sum[row_blocks][lane_sums];

// Spreads the chunks of eight neighbouring rows over all banks, in the way that wgmma expects.
FUNCTION u32 swizzled(u32 offset) { return offset ^ (offset >> 3 & (slab_bytes - 16)); }

#if HOPPER
FUNCTION u32 barrier_address(int number) { return shared_address(barriers_start + 8 * number); }

FUNCTION void expect_bytes(int barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier_address(barrier)), "r"(bytes)
               : "memory");
}

FUNCTION void await_barrier(int barrier, u32 parity) {
  asm volatile(
      "{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again;}" ::"r"(
          barrier_address(barrier)),
      "r"(parity)
      : "memory");
}

FUNCTION u64 describe_matrix(u32 offset, u32 eight_rows_bytes) {
  constexpr u64 swizzle_mode = slab_bytes == 128 ? 1 : slab_bytes == 64 ? 2 : 3;
  return (shared_address(offset) & 0x3ffff) >> 4 | 1 << 16 | (u64)(eight_rows_bytes >> 4) << 32 | swizzle_mode << 62;
}

// The compiler must not move a use of the sums across a wait for the products that write them.
FUNCTION void hold(Sums& sums) {
  UNROLL for (int block = 0; block < row_blocks; ++block) {
    UNROLL for (int n = 0; n < lane_sums; ++n) asm volatile("" : SUM(sums[block][n])::"memory");
  }
}
#endif

FUNCTION void open_products() {
#if HOPPER
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#endif
}

FUNCTION void commit_products() {
#if HOPPER
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
#endif
}

template <int still_pending>
FUNCTION void await_products(Sums& sums) {
#if HOPPER
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(still_pending) : "memory");
  if (still_pending == 0) hold(sums);
#endif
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
  const u64 weights = describe_matrix(stage + weights_start, 8 * slab_bytes) + weights_offset(product, part) / 16;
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
  const u64 weights = describe_matrix(stage + weights_start, 8 * slab_bytes);
  u64 inputs[row_blocks];
  UNROLL for (int block = 0; block < row_blocks; ++block) {
    inputs[block] = describe_matrix(stage + block_slot(first_block() + block) * slab_bytes, line_slots * slab_bytes);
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

// Packed weights lie in memory exactly as they do in a stage.
FUNCTION void fetch_weights(const u8* weights, int step, int stage) {
  const u8* from = weights + (i64)step * weights_bytes;
  const u32 to = stage * stage_bytes + weights_start;
#if HOPPER
  if (THREAD != 0) return;
  expect_bytes(stage, weights_bytes);
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                   shared_address(to)),
               "l"(from), "r"(weights_bytes), "r"(barrier_address(stage))
               : "memory");
#else
  for (int byte = THREAD * 16; byte < weights_bytes; byte += threads * 16) copy_chunk(to + byte, from + byte, 16);
#endif
}

// All that can be done before the inputs are ready.
FUNCTION void prepare_tile(const u8* weights, int steps, int rank) {
#if HOPPER
  if (THREAD == 0) {
    UNROLL for (int barrier = 0; barrier <= stages; ++barrier) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier_address(barrier)) : "memory");
    }
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
    if (split > 1) expect_bytes(stages, split * min(owned_rows, tile_rows - rank * owned_rows) * columns * 4);
  }
#endif
  UNROLL for (int step = 0; step < stages; ++step) {
    if (has_packed_weights && step < steps) fetch_weights(weights, step, step);
  }
#if HOPPER
  // The weights that do not fit yet can at least come as far as the cache.
  if (prefetches_weights && THREAD == 0 && steps > stages) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(weights + stages * weights_bytes),
                 "r"((steps - stages) * weights_bytes));
  }
  if (split > 1) asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#endif
}

// stage_operands(step, offset) puts a step's patch, and weights that are not packed, into the stage at `offset`.
template <class StageOperands>
FUNCTION void start_tile(int steps, StageOperands stage_operands) {
  UNROLL for (int step = 0; step < stages_ahead; ++step) {
    if (step < steps) stage_operands(step, step * stage_bytes);
    end_copy_group();
  }
}

template <class StageOperands>
FUNCTION void multiply_tile(Sums& sums, const u8* weights, int steps, StageOperands stage_operands) {
  int stage = 0, free_stage = stages - 1;
  u32 parity = 0;
  _Pragma("unroll 1") for (int step = 0; step < steps; ++step) {
    await_copy_groups<stages_ahead - 1>();
#if HOPPER
    if (parts == 1 && stages_through_registers) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    BARRIER();
    if (has_packed_weights) await_barrier(stage, parity);
#else
    BARRIER();
#endif
    // Warpgroup products from shared memory run on by themselves, so the step before may not have ended yet.
    constexpr bool runs_on = HOPPER && parts == 1;
    if constexpr (runs_on) multiply_stage(sums, stage * stage_bytes);
    if (reuses_stages && step + stages_ahead < steps) {
      if (runs_on) {
        await_products<1>(sums);
        BARRIER();
      }
      if (has_packed_weights && step > 0) fetch_weights(weights, step + stages_ahead, free_stage);
      stage_operands(step + stages_ahead, free_stage * stage_bytes);
    }
    if constexpr (!runs_on && parts == 1) multiply_stage(sums, stage * stage_bytes);
    if constexpr (parts == 2) multiply_split_stage(sums, stage * stage_bytes);
    end_copy_group();
    free_stage = stage;
    stage = stage + 1 == stages ? 0 : stage + 1;
    parity ^= stage == 0;
  }
  await_products<0>(sums);
}

// The sums pass through shared memory, so that each thread ends with runs of eight columns. A run's two halves lie in
// separate planes, and rows are padded, which keeps both the writes and the reads free of bank conflicts.
FUNCTION u32 place_of_sums(int rank, int row, int run, int half) {
  return sums_start + (half * sums_plane + (rank * owned_rows + row) * sums_pitch + run) * 16;
}

// Hands each row to the block of the cluster that owns it. The weights' columns are ordered so that a lane holds four
// neighbours.
FUNCTION void share_sums(Sums& sums, int rank) {
  if (split == 1) BARRIER();
  UNROLL for (int n = 0; n < 2 * row_blocks; ++n) {
    const int row = (THREAD / 128 * row_blocks + n / 2) * 64 + THREAD % 128 / 32 * 16 + n % 2 * 8 + THREAD % 32 / 4;
    const u32 place = place_of_sums(rank, row % owned_rows, THREAD / 2 % 2, THREAD % 2);
#if HOPPER
    u32 remote_place, remote_barrier;
    if (split > 1) {
      asm("mapa.shared::cluster.u32 %0, %1, %2;"
          : "=r"(remote_place)
          : "r"(shared_address(place)), "r"(row / owned_rows));
      asm("mapa.shared::cluster.u32 %0, %1, %2;"
          : "=r"(remote_barrier)
          : "r"(barrier_address(stages)), "r"(row / owned_rows));
    }
#endif
    UNROLL for (int pair = 0; pair < columns / 16; ++pair) {
      const u32* four = (const u32*)sums[n / 2] + 8 * pair + n % 2 * 2;
      if (split == 1) shared_at<uint4>(place + pair * 32) = make_uint4(four[0], four[1], four[4], four[5]);
#if HOPPER
      if (split > 1) {
        asm volatile(
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
                remote_place + pair * 32),
            "r"(four[0]), "r"(four[1]), "r"(four[4]), "r"(four[5]), "r"(remote_barrier)
            : "memory");
      }
#endif
    }
  }
  if (split == 1) BARRIER();
#if HOPPER
  if (split > 1) await_barrier(stages, 0);
#endif
}

// `count` neighbouring sums, from a multiple of that on.
template <int count>
FUNCTION void gather_sums(Sum* gathered, int row, int column) {
  constexpr int width = count < 4 ? count : 4;
  struct __align__(4 * width) Piece {
    Sum sums[width];
  };
  UNROLL for (int rank = 0; rank < split; ++rank) {
    UNROLL for (int first = 0; first < count; first += width) {
      const u32 at = column + first;
      const Piece piece = shared_at<Piece>(place_of_sums(rank, row, at / 8, at / 4 % 2) + at % 4 * 4);
      UNROLL for (int n = 0; n < width; ++n) gathered[first + n] =
          rank == 0 ? piece.sums[n] : gathered[first + n] + piece.sums[n];
    }
  }
}
