// Attention on tensor cores, with a running softmax. Each warp takes 16 queries and, in every step, `warp_keys` keys.
// Warps that share queries merge their results at the end. The generator defines the constants used here.
// Shared memory holds the queries, and then stages of keys and values. Single warps read rows that are padded by a
// chunk against bank conflicts, and warpgroups read swizzled panels.

constexpr int key_pitch = key_bytes + 16, value_pitch = value_bytes + 16;
constexpr int lane_scores = warp_keys / 2, lane_results = value_columns / 2;

FUNCTION f32 exponential(f32 value) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(value * 1.44269504f));
  return value;
}

FUNCTION f32 negative_infinity() { return f32_from_bits(0xff800000u); }

// A row that is masked so far must not give infinity less infinity.
FUNCTION f32 finite_base(f32 largest) { return largest == negative_infinity() ? 0.0f : largest; }

// A fragment of rows, in the parts that its products need.
struct Rows {
  u32 high[4], low[4];

  __device__ __forceinline__ explicit Rows(const u32 (&whole)[4]) {
    UNROLL for (int n = 0; n < 4; ++n) {
      high[n] = whole[n];
      if (parts == 2) split_f32(whole[n], high[n], low[n]);
    }
  }

  __device__ __forceinline__ void multiply(f32* sums, u32 first, u32 second) const {
    if (parts == 1) return multiply_fragments(sums, high, first, second);
    u32 highs[2], lows[2];
    split_f32(first, highs[0], lows[0]);
    split_f32(second, highs[1], lows[1]);
    // Tensor cores round toward zero, so the running sum is kept out of them.
    f32 partial[4] = {};
    multiply_fragments(partial, low, highs[0], highs[1]);
    multiply_fragments(partial, high, lows[0], lows[1]);
    multiply_fragments(partial, high, highs[0], highs[1]);
    UNROLL for (int n = 0; n < 4; ++n) sums[n] += partial[n];
  }
};

FUNCTION int query_warp() { return THREAD / 32 % query_warps; }
FUNCTION int key_warp() { return THREAD / 32 / query_warps; }

// Score 4 * n + 2 * r + c is that of query lane / 4 + 8 * r and key 8 * n + lane % 4 * 2 + c.
FUNCTION void multiply_keys(f32 (&scores)[lane_scores], u32 stage) {
#if HOPPER
  const int warp = __shfl_sync(~0u, THREAD / 32, 0);
  const u64 queries = describe_matrix<key_panel>(warp % query_warps / 4 * 64 * key_panel);
  const u64 keys = describe_matrix<key_panel>(stage + warp / query_warps * warp_keys * key_panel);
  open_products();
  UNROLL for (int depth = 0; depth < key_bytes; depth += 32) {
    const int panels = depth - depth % key_panel, within = depth % key_panel;
    multiply_by_keys(scores, queries + (panels * 16 * query_warps + within) / 16,
                     keys + (panels * key_warps * warp_keys + within) / 16, depth > 0);
  }
  commit_products();
  await_products<0, lane_scores>(scores);
#else
  const int lane = THREAD % 32;
  const u32 queries = (query_warp() * 16 + lane % 16) * key_pitch + lane / 16 * 16;
  const u32 keys = stage + (key_warp() * warp_keys + lane / 16 * 8 + lane % 8) * key_pitch + lane / 8 % 2 * 16;
  UNROLL for (int depth = 0; depth < key_bytes; depth += 32) {
    u32 whole[4], both[4];
    load_matrices(whole, queries + depth);
    const Rows rows(whole);
    UNROLL for (int pair = 0; pair < warp_keys / 16; ++pair) {
      load_matrices(both, keys + pair * 16 * key_pitch + depth);
      rows.multiply(scores + 8 * pair, both[0], both[1]);
      rows.multiply(scores + 8 * pair + 4, both[2], both[3]);
    }
  }
#endif
}

// A lane's share of its two rows. `total` is summed over the lanes of a row only at the end.
struct Running {
  f32 results[lane_results] = {};
  f32 largest[2] = {negative_infinity(), negative_infinity()}, total[2] = {};
};

// Turns scores into weights, relative to the largest score so far.
FUNCTION void update_softmax(Running& running, f32 (&scores)[lane_scores]) {
  UNROLL for (int row = 0; row < 2; ++row) {
    f32 largest = running.largest[row];
    UNROLL for (int n = 0; n < lane_scores / 2; ++n) largest = fmaxf(largest, scores[n / 2 * 4 + 2 * row + n % 2]);
    largest = fmaxf(largest, shuffle_xor(largest, 1));
    largest = fmaxf(largest, shuffle_xor(largest, 2));
    const f32 base = finite_base(largest), scale = exponential(running.largest[row] - base);
    running.largest[row] = largest;
    running.total[row] *= scale;
    UNROLL for (int n = 0; n < lane_results / 2; ++n) running.results[n / 2 * 4 + 2 * row + n % 2] *= scale;
    UNROLL for (int n = 0; n < lane_scores / 2; ++n) {
      f32& score = scores[n / 2 * 4 + 2 * row + n % 2];
      score = exponential(score - base);
      running.total[row] += score;
    }
  }
}

FUNCTION void multiply_values(Running& running, const f32 (&weights)[lane_scores], u32 stage) {
#if HOPPER
  uint4 rows[warp_keys / 16];
  UNROLL for (int pair = 0; pair < warp_keys / 16; ++pair) rows[pair] = CHUNK_OF(weights + 8 * pair);
  const u64 values =
      describe_matrix<value_panel>(stage + values_start + __shfl_sync(~0u, key_warp(), 0) * warp_keys * value_panel);
  hold<lane_results>(running.results);
  open_products();
  UNROLL for (int pair = 0; pair < warp_keys / 16; ++pair) {
    UNROLL for (int panels = 0; panels < value_bytes; panels += value_panel) {
      multiply_by_values(running.results + panels / 4, &rows[pair].x,
                         values + panels * key_warps * warp_keys / 16 + pair * value_panel, true);
    }
  }
  commit_products();
  await_products<0, lane_results>(running.results);
#else
  const int lane = THREAD % 32;
  const u32 values = stage + values_start + key_warp() * warp_keys * value_pitch;
  if constexpr (parts == 1) {
    UNROLL for (int pair = 0; pair < warp_keys / 16; ++pair) {
      const uint4 packed = CHUNK_OF(weights + 8 * pair);
      const Rows rows({packed.x, packed.y, packed.z, packed.w});
      UNROLL for (int column = 0; column < value_columns; column += 16) {
        u32 both[4];
        load_transposed_matrices(both, values + (pair * 16 + lane % 16) * value_pitch + column * 2 + lane / 16 * 16);
        rows.multiply(running.results + column / 2, both[0], both[1]);
        rows.multiply(running.results + column / 2 + 4, both[2], both[3]);
      }
    }
  } else {
    // The order of keys within a product is free, so each lane keeps the two that it has.
    UNROLL for (int eight = 0; eight < warp_keys / 8; ++eight) {
      const uint4 bits = CHUNK_OF(weights + 4 * eight);
      const Rows rows({bits.x, bits.z, bits.y, bits.w});
      UNROLL for (int column = 0; column < value_columns; column += 8) {
        const u32 place = values + (eight * 8 + lane % 4 * 2) * value_pitch + (column + lane / 4) * 4;
        rows.multiply(running.results + column / 2, shared_at<u32>(place), shared_at<u32>(place + value_pitch));
      }
    }
  }
#endif
}

// A row of a warp's results, followed by its largest score and its total.
FUNCTION f32* result_row(int warp, int query) {
  return &shared_at<f32>((warp * query_warps * 16 + query) * (value_columns + 8) * 4);
}

FUNCTION void share_results(const Running& running) {
  const int lane = THREAD % 32;
  BARRIER();
  UNROLL for (int row = 0; row < 2; ++row) {
    f32* to = result_row(key_warp(), query_warp() * 16 + row * 8 + lane / 4);
    UNROLL for (int n = 0; n < value_columns / 8; ++n) {
      *(float2*)(to + 8 * n + lane % 4 * 2) =
          make_float2(running.results[4 * n + 2 * row], running.results[4 * n + 2 * row + 1]);
    }
    f32 total = running.total[row] + shuffle_xor(running.total[row], 1);
    total += shuffle_xor(total, 2);
    if (lane % 4 == 0) *(float2*)(to + value_columns) = make_float2(running.largest[row], total);
  }
  BARRIER();
}

FUNCTION void gather_results(f32 (&results)[8], int query, int run) {
  f32 largest = negative_infinity(), total = 0;
  UNROLL for (int warp = 0; warp < key_warps; ++warp) largest = fmaxf(largest, result_row(warp, query)[value_columns]);
  UNROLL for (int warp = 0; warp < key_warps; ++warp) {
    const f32* row = result_row(warp, query);
    const f32 scale = key_warps == 1 ? 1.0f : exponential(row[value_columns] - finite_base(largest));
    const float4 first = *(const float4*)(row + 8 * run), second = *(const float4*)(row + 8 * run + 4);
    const f32 part[8] = {first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w};
    total += row[value_columns + 1] * scale;
    UNROLL for (int n = 0; n < 8; ++n) results[n] = warp == 0 ? part[n] * scale : results[n] + part[n] * scale;
  }
  const f32 reciprocal = quick_reciprocal(total);
  UNROLL for (f32& result : results) result = zeroes_undefined_rows && !(total > 0) ? 0.0f : result * reciprocal;
}
