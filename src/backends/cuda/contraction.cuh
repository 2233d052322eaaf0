// One tile of a matrix product or convolution on tensor cores. tiling.hpp explains the terms.
//
// The generator defines the constants used here; block_slot() and tap_slot(), which give where a block's first row
// and a tap lie in the patch; and on Hopper multiply_warpgroup(), a wgmma instruction.
// A stage holds a patch of the input and then the weights of every tap. Each has `parts` copies, high before low.

constexpr int tile_rows = warpgroups * row_blocks * 64;
constexpr int lane_sums = columns / 2;
constexpr int slab_products = slab_bytes / 32;
constexpr int weights_start = parts * patch_bytes;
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

template <int still_pending>
FUNCTION void await_products(Sums& sums) {
#if HOPPER
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(still_pending) : "memory");
  if (still_pending == 0) hold(sums);
#endif
}

// Starts products [first, end) of a stage, each two chunks deep, for the given parts of the input and the weights.
FUNCTION void start_products(Sums& sums, u32 stage, int first, int end, int input_part, int weights_part, bool adds) {
  const u32 patch = stage + input_part * patch_bytes, weights = stage + weights_start + weights_part * taps * tap_bytes;
  const int first_block = warpgroups == 1 ? 0 : __shfl_sync(~0u, THREAD / 128, 0) * row_blocks;
#if HOPPER
  const u64 weights_matrix = describe_matrix(weights, 8 * slab_bytes);
  u64 input_matrices[row_blocks];
  UNROLL for (int block = 0; block < row_blocks; ++block) {
    input_matrices[block] =
        describe_matrix(patch + block_slot(first_block + block) * slab_bytes, line_slots * slab_bytes);
  }
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  UNROLL for (int product = first; product < end; ++product) {
    const int tap = product / slab_products, depth = product % slab_products * 32;
    UNROLL for (int block = 0; block < row_blocks; ++block) {
      multiply_warpgroup(sums[block], input_matrices[block] + (tap_slot(tap) * slab_bytes + depth) / 16,
                         weights_matrix + (tap * tap_bytes + depth) / 16, adds || product != first);
    }
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
#else
  const int lane = THREAD % 32, line = THREAD % 128 / 32 * 2 + lane / 8 % 2;
  UNROLL for (int n = 0; n < row_blocks * lane_sums; ++n) {
    if (!adds) sums[n / lane_sums][n % lane_sums] = 0;
  }
  _Pragma("unroll 4") for (int product = first; product < end; ++product) {
    const int tap = product / slab_products, depth = product % slab_products * 32;
    u32 rows[row_blocks][4];
    UNROLL for (int block = 0; block < row_blocks; ++block) {
      const int slot = block_slot(first_block + block) + line * line_slots + lane % 8 + tap_slot(tap);
      load_matrices(rows[block], patch + swizzled(slot * slab_bytes + depth + lane / 16 * 16));
    }
    const u32 lane_offset = swizzled((lane / 16 * 8 + lane % 8) * slab_bytes + depth + lane / 8 % 2 * 16);
    UNROLL for (int pair = 0; pair < columns / 16; ++pair) {
      u32 both[4];
      load_matrices(both, weights + tap * tap_bytes + pair * 16 * slab_bytes + lane_offset);
      UNROLL for (int block = 0; block < row_blocks; ++block) {
        multiply_fragments(sums[block] + 8 * pair, rows[block], both[0], both[1]);
        multiply_fragments(sums[block] + 8 * pair + 4, rows[block], both[2], both[3]);
      }
    }
  }
#endif
}

FUNCTION void multiply_stage(Sums& sums, u32 stage) {
  constexpr int products = taps * slab_products;
  if constexpr (parts == 1) {
    start_products(sums, stage, 0, products, 0, 0, true);
  } else {
    // Tensor cores round each sum toward zero. So runs are short, take the small terms first, and are added here.
    constexpr int run = products % 3 == 0 ? 3 : 4;
    UNROLL for (int first = 0; first < products; first += run) {
      const int end = first + run < products ? first + run : products;
      Sums partial;
      start_products(partial, stage, first, end, 1, 0, false);
      start_products(partial, stage, first, end, 0, 1, true);
      start_products(partial, stage, first, end, 0, 0, true);
      await_products<0>(partial);
      UNROLL for (int block = 0; block < row_blocks; ++block) {
        UNROLL for (int n = 0; n < lane_sums; ++n) sums[block][n] += partial[block][n];
      }
    }
  }
}

// Splits the chunks of a patch that this thread staged.
FUNCTION void split_patch(u32 stage) {
  constexpr int chunks = patch_slots * slab_bytes / 16;
  if (!stages_by_chunk) BARRIER();
  UNROLL for (int first = 0; first < chunks; first += threads) {
    if (first + threads > chunks && first + THREAD >= chunks) break;
    const u32 offset = stage + swizzled(THREAD * 16) + first * 16;
    const uint4 whole = shared_at<uint4>(offset);
    uint4 high, low;
    split_f32(whole.x, high.x, low.x);
    split_f32(whole.y, high.y, low.y);
    split_f32(whole.z, high.z, low.z);
    split_f32(whole.w, high.w, low.w);
    shared_at<uint4>(offset) = high;
    shared_at<uint4>(offset + patch_bytes) = low;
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
    if (parts == 2) split_patch(stage * stage_bytes);
#if HOPPER
    if (parts == 2 || stages_through_registers) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    BARRIER();
    if (has_packed_weights) await_barrier(stage, parity);
#else
    BARRIER();
#endif
    multiply_stage(sums, stage * stage_bytes);
    if (reuses_stages && step + stages_ahead < steps) {
      if (HOPPER && parts == 1) {
        await_products<1>(sums);
        BARRIER();
      }
      if (has_packed_weights && step > 0) fetch_weights(weights, step + stages_ahead, free_stage);
      stage_operands(step + stages_ahead, free_stage * stage_bytes);
    }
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

FUNCTION void gather_run(Sum* run_sums, int row, int run) {
  struct __align__(16) Four {
    Sum sums[4];
  };
  UNROLL for (int n = 0; n < 2 * split; ++n) {
    const Four four = shared_at<Four>(place_of_sums(n / 2, row, run, n % 2));
    Sum* half = run_sums + n % 2 * 4;
    UNROLL for (int lane = 0; lane < 4; ++lane) half[lane] = n < 2 ? four.sums[lane] : half[lane] + four.sums[lane];
  }
}
