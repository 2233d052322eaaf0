#pragma once

#include <fmt/core.h>

#include <marquet/marquet.hpp>
#include <span>
#include <utility>

namespace marquet::cli {

// How a picture becomes a tensor.
struct ImageOptions {
  int resize = 0;  // If set, the shorter side is scaled to this and the middle is cut out; otherwise it is stretched.
  std::vector<double> mean = {0}, deviation = {1};  // One for all channels or one for each, on a scale of 0 to 1.
  bool bgr = false;
};

// The command line. Each command reads the part that it has options for.
struct Arguments {
  std::string model, device = "auto";
  Options options;
  std::vector<std::string> inputs;
  ImageOptions image;
  std::string output, labels, html, trace;
  int top = 0;
  bool json = false, profile = false;
  double seconds = 2, timeout = 0, tolerance = 0;
};

// Each returns the exit status.
int run(const Arguments& arguments);
int bench(const Arguments& arguments);
int verify(const Arguments& arguments);
int inspect(const Arguments& arguments);
int compile(const Arguments& arguments);
int list_devices(const Arguments& arguments);

template <class... Values>
[[noreturn]] void fail(fmt::format_string<const Values&...> format, const Values&... values) {
  throw Error(fmt::vformat(format, fmt::make_format_args(values...)));
}

}  // namespace marquet::cli
