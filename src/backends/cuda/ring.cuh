// Moves a tile's operands through a ring of stages in shared memory, and multiplies each stage as it arrives.

// While the stages are reused, one is always being read.
constexpr int stages_ahead = reuses_stages ? stages - 1 : stages;
// Packed weights lie in memory as they do in a stage: in one piece, or one for each part if more columns lie between.
constexpr int pieces = packed_columns == columns ? 1 : parts, piece_bytes = weights_bytes / pieces;
constexpr i64 piece_pitch = (i64)piece_bytes / columns * packed_columns;

#if HOPPER
// There is one barrier for the weights of each stage, and then one for the sums from a cluster.
FUNCTION u32 barrier_address(int number) { return shared_address(barriers_start + 8 * number); }

FUNCTION u32 address_in_block(u32 address, u32 block) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
  return address;
}

FUNCTION void make_barrier(int barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier_address(barrier)), "r"(arrivals) : "memory");
}

FUNCTION void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}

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

// Weights that pass only once should not push activations and code out of the cache.
FUNCTION u64 weights_policy() {
  u64 policy;
  if (reads_weights_once) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  }
  return policy;
}

FUNCTION void copy_weights(u32 to, const u8* from, u32 bytes, int barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
          "r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(barrier_address(barrier)), "l"(weights_policy())
      : "memory");
}

// Brings pieces of the weights as far as the cache.
FUNCTION void prefetch_weights(const u8* weights, int first, int end, int stride = 1) {
  _Pragma("unroll 1") for (int piece = first; piece < end; piece += stride) {
    asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(weights + piece * piece_pitch),
                 "r"(piece_bytes), "l"(weights_policy()));
  }
}
#endif

// stage_operands(step, offset) puts a step's patch, and weights that are not packed, into the stage at `offset`.
struct Ring {
  u32 parities = ~0u;  // By stage: that of the barrier's phase in which its latest weights arrive.
  const u8* held_weights = nullptr;

  __device__ __forceinline__ explicit Ring(int rank) {
#if HOPPER
    if (THREAD != 0) return;
    UNROLL for (int barrier = 0; barrier <= stages; ++barrier) make_barrier(barrier, 1);
    publish_barriers();
    if (split > 1) expect_bytes(stages, split * min(owned_rows, tile_rows - rank * owned_rows) * columns * 4);
#endif
  }

  __device__ __forceinline__ void fetch_weights(const u8* weights, int step, int stage) {
#if HOPPER
    parities ^= 1 << stage;
    if (THREAD != 0) return;
    expect_bytes(stage, weights_bytes);
#endif
    UNROLL for (int piece = 0; piece < pieces; ++piece) {
      const u8* from = weights + (step * pieces + piece) * piece_pitch;
      const u32 to = stage * stage_bytes + weights_start + piece * piece_bytes;
#if HOPPER
      copy_weights(to, from, piece_bytes, stage);
#else
      for (int byte = THREAD * 16; byte < piece_bytes; byte += threads * 16) copy_chunk(to + byte, from + byte, 16);
#endif
    }
  }

  // All that can be done before the inputs are ready.
  __device__ __forceinline__ void start_weights(const u8* weights, int steps) {
    const bool is_held = !reuses_stages && weights == held_weights;
    held_weights = weights;
    UNROLL for (int step = 0; step < stages; ++step) {
      if (has_packed_weights && !is_held && step < steps) fetch_weights(weights, step, step);
    }
#if HOPPER
    if (reads_weights_once && THREAD == 0) prefetch_weights(weights, stages * pieces, steps * pieces);
    if (split > 1) asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#endif
  }

  template <class StageOperands>
  __device__ __forceinline__ void start_operands(int steps, StageOperands stage_operands) {
    UNROLL for (int step = 0; step < stages_ahead; ++step) {
      if (step < steps) stage_operands(step, step * stage_bytes);
      end_copy_group();
    }
  }

  template <bool only_copies, class StageOperands>
  __device__ __forceinline__ void multiply(Sums& sums, const u8* weights, int steps, StageOperands stage_operands) {
    // Warpgroup products from shared memory run on by themselves, so the step before may not have ended yet.
    constexpr bool runs_on = HOPPER && parts == 1;
    UNROLL for (int n = 0; n < row_blocks * lane_sums; ++n) sums[n / lane_sums][n % lane_sums] = 0;
    int stage = 0, free_stage = stages - 1;
    _Pragma("unroll 1") for (int step = 0; step < steps; ++step) {
      await_copy_groups<stages_ahead - 1>();
      if (runs_on && !only_copies && (reuses_stages || step == 0)) publish_stores();
      BARRIER();
#if HOPPER
      if (has_packed_weights) await_barrier(stage, parities >> stage & 1);
#endif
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
    }
    await_products<0>(sums);
  }
};
