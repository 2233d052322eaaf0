#include "timing.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <marquet/builder.hpp>

namespace marquet::cli {
namespace {

using Clock = std::chrono::steady_clock;

// The inputs by position and on the engine's device, so that a timed run moves nothing.
std::vector<Memory> place_inputs(const Engine& engine, const Program& program, const NamedMemory& inputs) {
  std::vector<Memory> placed(program.inputs().size());
  for (const auto& [name, memory] : inputs) {
    Memory& copy = placed[program.input_position(name)] = memory;
    if (memory.is_sequence()) continue;
    copy = engine.allocate(memory.layout());
    std::memcpy(copy.map_bytes(true).get(), memory.handle(), memory.layout().bytes());
  }
  return placed;
}

// Points a second of `layer` on a square matrix, whose side doubles until fixed costs no longer matter.
double rate_of(const Engine& engine, const Options& options, int dimensions,
               const std::function<Value(const Value& x, const Memory& matrix)>& layer) {
  constexpr int64_t longest_side = 4096;
  constexpr double enough_milliseconds = 4;
  for (int64_t side = 64;; side *= 2) {
    const Memory matrix(Layout{f32, {side, side}});
    Builder builder;
    builder.output("y", layer(builder.input("x", matrix.layout()), matrix));
    const Program program = engine.compile(builder, {.precision = options.precision, .threads = options.threads});
    const double milliseconds = time_runs(engine, program, {{"x", matrix}}, 0).front();
    if (milliseconds > enough_milliseconds || side == longest_side)
      return std::pow(side, dimensions) / milliseconds * 1e3;
  }
}

}  // namespace

std::vector<double> time_runs(const Engine& engine, const Program& program, const NamedMemory& given, double seconds) {
  const Network& network = program.network();
  const std::vector<Memory> inputs = place_inputs(engine, program, given);
  std::vector<Memory> outputs;
  network.run_now(inputs, outputs);
  const auto measure = [&](double duration, size_t fewest) {
    std::vector<double> times;
    for (double spent = 0; spent < duration * 1e3 || times.size() < fewest; spent += times.back()) {
      const Clock::time_point start = Clock::now();
      network.run_now(inputs, outputs);
      times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    }
    return times;
  };
  measure(seconds / 10, 1);  // Warms up.
  std::vector<double> times = measure(seconds, 5);
  std::ranges::sort(times);
  return times;
}

Rates measure_rates(const Engine& engine, const Options& options) {
  const auto multiply = [](const Value& x, const Memory& matrix) {
    return op("MatMul", {x, x.builder().constant(matrix)});
  };
  const auto negate = [](const Value& x, const Memory& /*matrix*/) { return op("Neg", {x}); };
  return {2 * rate_of(engine, options, 3, multiply), 2 * sizeof(float) * rate_of(engine, options, 2, negate)};
}

}  // namespace marquet::cli
