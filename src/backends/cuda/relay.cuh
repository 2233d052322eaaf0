// The ring of a block in which one warpgroup only loads, and two only multiply and finish tiles. The two are one team
// with one tile, or two teams that take the tensor cores in turn, so that one finishes while the other multiplies.
// The `sharers` blocks of a cluster have the same columns, and each fetches a share of the weights for all.
// Barrier n tells that stage n is full, and barrier stages + n that every sharer has done with it.

constexpr int teams = 2 / warpgroups, multipliers = 256, loaders = 128;

// A place in the endless sequence of steps.
struct Cursor {
  u32 stage, parity;

  __device__ __forceinline__ explicit Cursor(u32 steps_before)
      : stage(steps_before % stages), parity(steps_before / stages % 2) {}

  __device__ __forceinline__ void advance() {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }
};

FUNCTION void meet_sharers() {
  if (sharers > 1) CLUSTER_BARRIER();
}

FUNCTION void open_relay() {
  if (THREAD == 0) {
    UNROLL for (int stage = 0; stage < stages; ++stage) {
      make_barrier(stage, loaders + 1);
      make_barrier(stages + stage, 4 * warpgroups * sharers);
    }
    publish_barriers();
  }
  BARRIER();
  meet_sharers();
}

FUNCTION void fetch_share(const u8* weights, int step, u32 stage) {
  constexpr int share = weights_bytes / sharers;
  const u8* from = weights + step * piece_pitch + GROUP % sharers * share;
  const u32 to = stage * stage_bytes + weights_start + GROUP % sharers * share;
  expect_bytes(stage, weights_bytes);
  if (sharers == 1) return copy_weights(to, from, share, stage);
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], "
      "%4;" ::"r"(shared_address(to)),
      "l"(from), "r"(share), "r"(barrier_address(stage)), "h"((u16)((1 << sharers) - 1))
      : "memory");
}

template <bool only_copies, class StageOperands>
FUNCTION void load_tile(Cursor& cursor, const u8* weights, int steps, StageOperands stage_operands) {
  _Pragma("unroll 1") for (int step = 0; step < steps; ++step, cursor.advance()) {
    await_barrier(stages + cursor.stage, cursor.parity ^ 1);
    if (THREAD == multipliers) fetch_share(weights, step, cursor.stage);
    stage_operands(step, cursor.stage * stage_bytes);
    if (!only_copies) {
      publish_stores();
      __threadfence_block();
    }
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier_address(cursor.stage))
                 : "memory");
  }
}

FUNCTION void release(u32 stage) {
  const u32 lane = THREAD % 32, barrier = barrier_address(stages + stage);
  if (lane >= sharers) return;
  if (sharers == 1) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
  } else {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(barrier, lane)) : "memory");
  }
}

FUNCTION int own_team() { return teams == 1 ? 0 : __shfl_sync(~0u, THREAD / 128, 0); }

// `round` counts the tiles of this block. A team must not look at the barriers before its turn: a parity tells only
// neighbouring phases apart.
FUNCTION void multiply_tile(Sums& sums, u32 round, int steps, bool is_last) {
  UNROLL for (int n = 0; n < row_blocks * lane_sums; ++n) sums[n / lane_sums][n % lane_sums] = 0;
  Cursor cursor(round % (2 * stages) * (steps % (2 * stages)));
  if (teams > 1 && round > 0) asm volatile("bar.sync %0, %1;" ::"r"(1 + round % 2), "n"(multipliers) : "memory");
  u32 previous = 0;
  _Pragma("unroll 1") for (int step = 0; step < steps; ++step, cursor.advance()) {
    await_barrier(cursor.stage, cursor.parity);
    multiply_stage(sums, cursor.stage * stage_bytes);
    await_products<1>(sums);
    if (step > 0) release(previous);
    previous = cursor.stage;
  }
  if (teams > 1 && !is_last) asm volatile("bar.arrive %0, %1;" ::"r"(2 - round % 2), "n"(multipliers) : "memory");
  await_products<0>(sums);
  release(previous);
}
