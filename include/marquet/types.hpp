#pragma once

#include <cstdint>

namespace marquet {

/// Element types. In memory, the types narrower than a byte take one byte for each element.
enum Type : std::uint8_t {
  boolean,
  i8,
  u8,
  i16,
  u16,
  i32,
  u32,
  i64,
  u64,
  f16,
  bf16,
  f32,
  f64,
  f8e4m3fn,
  f8e4m3fnuz,
  f8e5m2,
  f8e5m2fnuz,
  f8e8m0,
  f6e2m3,
  f6e3m2,
  f4e2m1,
  i4,
  u4,
  i2,
  u2,
};

/// Where elements lie in memory. Axes are batch (b), feature (f), then spatial (w, z, y, x).
enum class Format : std::uint8_t {
  plain,  ///< Row-major, at any rank.
  bfyx,
  bfzyx,
  bfwzyx,
  byxf,
  yxfb,
  fyxb,
  b_fs_yx_fsv4,
  b_fs_yx_fsv16,
  b_fs_yx_fsv32,
  b_fs_zyx_fsv16,
  b_fs_zyx_fsv32,
  fs_b_yx_fsv32,
  bs_fs_yx_bsv16_fsv16,
  bs_fs_zyx_bsv16_fsv16,
};

}  // namespace marquet
