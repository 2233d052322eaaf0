#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace marquet::core {

// Entries of the disk cache that travel with one model, in its .marquet file. Safe to call from many threads.
class CarriedEntries {
 public:
  // Gathers all that is found or stored while the model is compiled.
  CarriedEntries() : gathers_(true) {}
  // What `serialize` gave. It stops at an entry that is cut short.
  explicit CarriedEntries(std::string_view bytes);

  bool gathers() const { return gathers_; }
  std::optional<std::string> find(std::string_view name) const;
  void add(std::string_view name, std::string_view value);
  std::string serialize() const;

 private:
  bool gathers_ = false;
  mutable std::mutex mutex_;
  std::map<std::string, std::string, std::less<>> entries_;
};

}  // namespace marquet::core
