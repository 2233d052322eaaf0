#pragma once

#include <marquet/engine.hpp>

namespace marquet::cli {

// The times of repeated runs with inputs and outputs on the device: sorted, in milliseconds.
std::vector<double> time_runs(const Engine& engine, const Program& program, const NamedMemory& given, double seconds);

// What a device reaches each second in a large matrix product, and in reading and writing a large tensor.
struct Rates {
  double operations, bytes;
};
Rates measure_rates(const Engine& engine, const Options& options);

}  // namespace marquet::cli
