#pragma once

#include <string>
#include <thread>
#include <vector>

namespace marquet::cli {

// A line of results on standard output, and a message on standard error. Control characters, which names in a model
// may hold, are shown as escapes.
void print_line(std::string_view text);
void print_error(std::string_view text);

// Prints rows with their columns lined up.
using Table = std::vector<std::vector<std::string>>;
void print_table(const Table& rows);

// While it exists, the library's warnings are printed, and a terminal shows the current step of a slow command.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  ~Progress();

  static void begin(std::string_view step);

 private:
  std::jthread painter_;
};

}  // namespace marquet::cli
