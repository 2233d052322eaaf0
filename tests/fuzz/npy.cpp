// Any bytes are refused, or give a tensor that comes back the same when written and read.

#include "npy.hpp"

#include <cstdlib>
#include <marquet/error.hpp>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using marquet::cli::parse_npy, marquet::cli::to_npy;
  for (const marquet::Type expected : {marquet::f32, marquet::bf16}) {
    std::string written;
    try {
      written = to_npy(parse_npy({data, size}, expected));
    } catch (const marquet::Error&) {
      continue;
    }
    if (to_npy(parse_npy(written, expected)) != written) std::abort();
  }
  return 0;
}
