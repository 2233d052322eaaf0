// Passes a tile's sums through shared memory, to the block of the cluster that owns each row. A lane holds four
// neighbouring columns, and a warp writes 8 rows by 16 columns at once, as 512 adjacent bytes: other blocks' memory
// takes nothing smaller at full speed. The order within each 128 bytes keeps all reads free of bank conflicts.

FUNCTION u32 place_of_sums(int rank, u32 row, u32 column) {
  const u32 piece = (rank * owned_rows + row) / 8 * (columns / 16) + column / 16;
  const u32 order = column / 16 % 2 * 4 ^ column / 32 % 2 ^ row / 2 % 4;
  return sums_start + piece * 512 + (row % 8 * 4 + column / 4 % 4 ^ order) * 16 + column % 4 * 4;
}

FUNCTION void send_sums(u32 place, int owner, uint4 four) {
  if (split == 1) shared_at<uint4>(place) = four;
#if HOPPER
  if (split == 1) return;
  const u32 remote_place = address_in_block(shared_address(place), owner);
  const u32 remote_barrier = address_in_block(barrier_address(stages), owner);
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
                   remote_place),
               "r"(four.x), "r"(four.y), "r"(four.z), "r"(four.w), "r"(remote_barrier)
               : "memory");
#endif
}

FUNCTION void share_sums(Sums& sums, int rank) {
  // Without a cluster they take the place of the stages.
  if (split == 1) BARRIER();
  UNROLL for (int n = 0; n < 2 * row_blocks; ++n) {
    const u32 row = (THREAD / 128 * row_blocks + n / 2) * 64 + THREAD % 128 / 32 * 16 + n % 2 * 8 + THREAD % 32 / 4;
    UNROLL for (int column = 0; column < columns; column += 16) {
      const u32* bits = (const u32*)sums[n / 2] + column / 2 + n % 2 * 2;
      send_sums(place_of_sums(rank, row % owned_rows, column + THREAD % 4 * 4), row / owned_rows,
                make_uint4(bits[0], bits[1], bits[4], bits[5]));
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
  UNROLL for (int first = 0; first < count; first += width) {
    const u32 place = place_of_sums(0, row, column + first);
    Sum* to = gathered + first;
    UNROLL for (int rank = 0; rank < split; ++rank) {
      const Piece piece = shared_at<Piece>(place + rank * owned_rows * columns * 4);
      UNROLL for (int n = 0; n < width; ++n) to[n] = rank == 0 ? piece.sums[n] : to[n] + piece.sums[n];
    }
  }
}
