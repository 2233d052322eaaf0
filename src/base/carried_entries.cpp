#include "base/carried_entries.hpp"

#include <cstdint>

namespace marquet::core {
namespace {

// Each piece of text follows its length, as a little-endian 64-bit number.
std::optional<std::string_view> take(std::string_view& bytes) {
  uint64_t length = 0;
  if (bytes.size() < sizeof length) return {};
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&length), sizeof length));
  if (length > bytes.size()) return {};
  const std::string_view text = bytes.substr(0, length);
  bytes.remove_prefix(length);
  return text;
}

void put(std::string& bytes, std::string_view text) {
  const uint64_t length = text.size();
  bytes.append(reinterpret_cast<const char*>(&length), sizeof length).append(text);
}

}  // namespace

CarriedEntries::CarriedEntries(std::string_view bytes) {
  while (const auto name = take(bytes)) {
    const auto value = take(bytes);
    if (!value) break;
    entries_.emplace(*name, *value);
  }
}

std::optional<std::string> CarriedEntries::find(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(name);
  return found != entries_.end() ? std::optional(found->second) : std::nullopt;
}

void CarriedEntries::add(std::string_view name, std::string_view value) {
  const std::lock_guard lock(mutex_);
  if (gathers_) entries_[std::string(name)] = value;
}

std::string CarriedEntries::serialize() const {
  const std::lock_guard lock(mutex_);
  std::string bytes;
  for (const auto& [name, value] : entries_) {
    put(bytes, name);
    put(bytes, value);
  }
  return bytes;
}

}  // namespace marquet::core
