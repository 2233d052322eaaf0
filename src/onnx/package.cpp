#include "onnx/package.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>

namespace marquet::core::onnx {
namespace {

constexpr std::string_view signature = "\x89MARQUET";
constexpr uint64_t format_version = 1;

struct Header {
  struct Section {
    uint64_t size, checksum;
  };
  char signature[8];
  uint64_t version;
  Section model, weights, compiled;
};

// Hashing reads every page, so each is given back once it has been seen.
Header::Section summarize(std::span<const std::string_view> parts, const MappedFile* file = nullptr) {
  constexpr size_t chunk = size_t{4} << 20;
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  uint64_t size = 0;
  for (const std::string_view part : parts) {
    for (size_t start = 0; start < part.size(); start += chunk) {
      const std::string_view piece = part.substr(start, chunk);
      XXH3_64bits_update(&state, piece.data(), piece.size());
      if (file != nullptr) file->release(piece);
    }
    size += part.size();
  }
  return {size, XXH3_64bits_digest(&state)};
}

}  // namespace

bool is_package(std::string_view bytes) { return bytes.starts_with(signature); }

Package open_package(Source source) {
  Header header{};
  require(source.bytes.size() >= sizeof header, "the file is truncated: it ends inside its header");
  std::memcpy(&header, source.bytes.data(), sizeof header);
  require(header.version == format_version, "the file has format version {}, and this release of Marquet reads {}",
          header.version, format_version);

  std::string_view rest = source.bytes.substr(sizeof header);
  const auto take = [&](Header::Section section, bool is_needed) {
    const std::string_view bytes = rest.substr(0, section.size);
    rest.remove_prefix(bytes.size());
    const bool is_whole = bytes.size() == section.size;
    if (is_whole && summarize({&bytes, 1}, source.file).checksum == section.checksum) return bytes;
    require(!is_needed, "the file is {}; copy or compile it again",
            is_whole ? "damaged, as its checksum shows" : "truncated");
    return std::string_view();
  };
  return {take(header.model, true), take(header.weights, true), take(header.compiled, false)};
}

void save_package(const std::filesystem::path& path, std::string_view model, std::span<const std::string_view> weights,
                  std::string_view compiled) {
  Header header{{}, format_version, summarize({&model, 1}), summarize(weights), summarize({&compiled, 1})};
  signature.copy(header.signature, sizeof header.signature);
  std::vector<std::string_view> parts{{reinterpret_cast<const char*>(&header), sizeof header}, model};
  parts.insert(parts.end(), weights.begin(), weights.end());
  parts.push_back(compiled);
  write_atomically(path, parts);
}

}  // namespace marquet::core::onnx
