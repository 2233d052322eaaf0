#include "terminal.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <condition_variable>
#include <marquet/log.hpp>
#include <mutex>

namespace marquet::cli {
namespace {

using namespace std::chrono_literals;

// The progress line, which has to be wiped before anything else is printed.
struct StatusLine {
  std::mutex mutex;
  std::string step = "loading";
  bool is_shown = false;

  void wipe() {
    if (is_shown) std::fputs("\r\033[K", stderr);
    is_shown = false;
  }
};

StatusLine& status() {
  static StatusLine line;
  return line;
}

void print_to(std::FILE* stream, std::string_view text) {
  std::string shown;
  for (const char letter : text) {
    const bool is_control = static_cast<unsigned char>(letter) < ' ' && letter != '\n';
    shown += is_control ? fmt::format("\\x{:02x}", static_cast<int>(letter)) : std::string(1, letter);
  }
  const std::lock_guard lock(status().mutex);
  status().wipe();
  std::fputs((shown + '\n').c_str(), stream);
}

void paint_until(const std::stop_token& stop) {
  const auto start = std::chrono::steady_clock::now();
  std::condition_variable_any sleeper;
  std::unique_lock lock(status().mutex);
  for (auto pause = 2000ms; !sleeper.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); });
       pause = 250ms) {
    const auto seconds = (std::chrono::steady_clock::now() - start) / 1s;
    std::fputs(fmt::format("\r{}... {} s\033[K", status().step, seconds).c_str(), stderr);
    status().is_shown = true;
  }
  status().wipe();
}

}  // namespace

void print_line(std::string_view text) { print_to(stdout, text); }
void print_error(std::string_view text) { print_to(stderr, fmt::format("marquet: {}", text)); }

void print_table(const Table& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) line += fmt::format("{:<{}}  ", row[column], widths[column]);
    print_line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

Progress::Progress() {
  set_log_callback([](LogLevel level, std::string_view message) {
    level == LogLevel::progress ? begin(message) : print_error(fmt::format("warning: {}", message));
  });
  if (isatty(STDERR_FILENO) != 0) painter_ = std::jthread(paint_until);
}

Progress::~Progress() { set_log_callback(nullptr); }

void Progress::begin(std::string_view step) {
  const std::lock_guard lock(status().mutex);
  status().step = step;
}

}  // namespace marquet::cli
