// Any bytes are refused, or read as a .marquet file. The checksums are put right first, or nothing would pass them.

#include "onnx/package.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <cstring>

#include "base/carried_entries.hpp"
#include "onnx/reader.hpp"

namespace {

void repair_checksums(std::string& bytes) {
  std::array<uint64_t, 8> header{};
  if (bytes.size() < sizeof header) return;
  std::memcpy(header.data(), bytes.data(), sizeof header);
  std::string_view rest = std::string_view(bytes).substr(sizeof header);
  for (size_t size = 2; size < header.size(); size += 2) {
    const std::string_view section = rest.substr(0, header[size]);
    header[size + 1] = XXH3_64bits(section.data(), section.size());
    rest.remove_prefix(section.size());
  }
  std::memcpy(bytes.data(), header.data(), sizeof header);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace marquet::core;  // NOLINT(google-build-using-namespace)
  const auto bytes = std::make_shared<std::string>(data, size);
  repair_checksums(*bytes);
  try {
    CarriedEntries(onnx::open_package({*bytes}).compiled).serialize();
    onnx::read_model({bytes, reinterpret_cast<const std::byte*>(bytes->data())}, size);
  } catch (const marquet::Error& error) {
    if (std::string_view(error.what()).starts_with("model: internal error")) throw;
  }
  return 0;
}
