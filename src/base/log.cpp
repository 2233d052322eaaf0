#include "base/log.hpp"

#include <mutex>

namespace marquet {
namespace {

struct Sink {
  std::mutex mutex;
  LogCallback callback;
};

Sink& sink() {
  static Sink instance;
  return instance;
}

void send(LogLevel level, std::string_view message) {
  // The callback runs unlocked, so that it may call the library.
  std::unique_lock lock(sink().mutex);
  const LogCallback callback = sink().callback;
  lock.unlock();
  if (callback) callback(level, message);
}

}  // namespace

void set_log_callback(LogCallback callback) {
  const std::lock_guard lock(sink().mutex);
  sink().callback = std::move(callback);
}

void core::report_progress(std::string_view message) { send(LogLevel::progress, message); }
void core::warn(std::string_view message) { send(LogLevel::warning, message); }

}  // namespace marquet
