#pragma once

#include <cstdint>
#include <marquet/export.hpp>

namespace marquet {

/// An `f16` element on the host. It converts to and from float, rounding to the nearest even value.
struct MARQUET_API half {
  std::uint16_t bits = 0;

  half() = default;
  half(float value);
  operator float() const;
};

/// A `bf16` element on the host. It converts to and from float, rounding to the nearest even value.
struct MARQUET_API bfloat16 {
  std::uint16_t bits = 0;

  bfloat16() = default;
  bfloat16(float value);
  operator float() const;
};

}  // namespace marquet
