#include <algorithm>
#include <charconv>
#include <cmath>
#include <fstream>

#include "backends/cuda/chain.hpp"
#include "backends/cuda/compile.hpp"
#include "backends/cuda/compiler.hpp"

namespace marquet::core::cuda {
namespace {

// A plan has about this many candidates compiled, which takes some seconds on 16 cores.
constexpr size_t all_trials = 400, fewest_trials = 5, most_trials = 24;
// A candidate must beat the estimate's choice by more than the noise.
constexpr double margin = 0.985;

// Candidates with neighbouring estimates are often alike, so later trials lie further apart in the list.
size_t spread(size_t trial, size_t trials, size_t candidates) {
  const size_t skipped = std::min(candidates, 3 * trials) - trials;
  return trial + skipped * trial * trial * trial / (trials * trials * trials);
}

struct Trial {
  const Step* step;
  CUfunction function;
};

// Times a few steps in a row, as they would run in a network: weights come from memory, and code and activations
// from the cache.
class Stopwatch {
 public:
  Stopwatch(Context& context, const Plan& plan) : context_(context), plan_(plan), stream_(context.make_stream()) {}

  double seconds(const std::vector<Trial>& row) {
    constexpr size_t rounds = 6;
    std::map<int, Memory> memory;
    std::vector<Memory> weights;
    const Timeline timeline(context_, rounds * row.size());
    std::vector<Call> calls;
    for (size_t number = 0; number < rounds * row.size(); ++number) {
      const auto [step, function] = row[number % row.size()];
      const auto address_of = [&, step = step](int buffer) -> const void* {
        if (buffer == packed_weights) return weights.emplace_back(filled(step->packed_bytes)).get();
        const Buffer& described = plan_.buffers[buffer];
        if (!memory[buffer])
          memory[buffer] =
              filled(plan_.sizes.example(described.elements) * static_cast<int64_t>(size_of(described.type)));
        return memory[buffer].get();
      };
      calls.push_back(Call::of(step->launch, function, address_of, timeline.status_of(number), plan_.sizes.examples()));
    }
    // Writing this pushes the weights out of the cache.
    const Memory larger_than_cache = weights.empty() ? nullptr : filled(int64_t{96} << 20);
    const std::vector<double> starts = timeline.measure(std::move(calls), stream_.get()).starts;
    std::vector<double> periods;
    for (size_t round = 1; round < rounds; ++round)
      periods.push_back(starts[(round + 1) * row.size()] - starts[round * row.size()]);
    std::ranges::sort(periods);
    return periods[periods.size() / 2];
  }

 private:
  // Small numbers in every float type. Zeros would draw less power and so run faster than real data.
  Memory filled(int64_t bytes) {
    Memory memory = context_.pool().allocate(bytes);
    check(driver().cuMemsetD8Async(to_device_pointer(memory.get()), 0x2C, bytes, stream_.get()), "fill memory");
    return memory;
  }

  Context& context_;
  const Plan& plan_;
  Stream stream_;
};

}  // namespace

std::vector<size_t> tune(Context& context, const Plan& plan, const Choices& choices, const CompileOptions& options) {
  const auto& [lists, list_of] = choices;
  const auto open = std::ranges::count_if(lists, [](const auto& list) { return list.size() > 1; });
  const size_t trials = std::clamp(all_trials / std::max<size_t>(open, 1), fewest_trials, most_trials);

  // The steps of list n are those from firsts[n] to firsts[n + 1]. A list that is settled has only its winner there.
  std::vector<size_t> winners(lists.size()), firsts{0};
  std::vector<std::string> keys;
  std::vector<Step> steps;
  for (const std::vector<Candidate>& list : lists) {
    size_t& winner = winners[keys.size()];
    steps.push_back(list[0]());
    keys.push_back(fmt::format("fastest of {} on {} with {}\n{}", list.size(), context.description(),
                               compiler_version(), steps.back().launch.source));
    if (const auto known = options.cache.find(keys.back())) {
      std::from_chars(known->data(), known->data() + known->size(), winner);
      if (winner != 0) steps.back() = list.at(winner)();
    } else {
      const size_t count = std::min(trials, list.size());
      for (size_t trial = 1; trial < count; ++trial) steps.push_back(list[spread(trial, count, list.size())]());
    }
    firsts.push_back(steps.size());
  }
  if (steps.size() == lists.size()) return winners;

  std::vector<const gpu::Launch*> launches;
  launches.reserve(steps.size());
  for (const Step& step : steps) launches.push_back(&step.launch);
  const std::vector<Function> functions = load_functions(context, launches, DiskCache());
  const CurrentContext current(context.handle());
  Stopwatch stopwatch(context, plan);
  std::vector<size_t> best(firsts.begin(), firsts.end() - 1);
  std::string log;
  for (size_t list = 0; list < lists.size(); ++list) {
    const size_t count = firsts[list + 1] - firsts[list];
    if (count == 1) continue;
    // A kernel starts beside the one before it and holds up the one after, so it is timed between them.
    const size_t kernel = std::ranges::find(list_of, list) - list_of.begin();
    double least = HUGE_VAL;
    for (size_t trial = 0; trial < count; ++trial) {
      std::vector<Trial> row;
      for (size_t near = std::max<size_t>(kernel, 1) - 1; near < std::min(kernel + 2, list_of.size()); ++near) {
        const size_t step = list_of[near] == list ? firsts[list] + trial : best[list_of[near]];
        // A caller's kernel may not stand made-up data.
        if (plan.kernels[near].node.as<Custom>() == nullptr) row.push_back({&steps[step], functions[step].get()});
      }
      const double seconds = stopwatch.seconds(row);
      log += fmt::format("{}\t{:.2f} us\t{}\n", trial, seconds * 1e6, steps[firsts[list] + trial].launch.schedule);
      if (seconds >= least) continue;
      least = trial == 0 ? seconds * margin : seconds;
      best[list] = firsts[list] + trial;
    }
    winners[list] = spread(best[list] - firsts[list], count, lists[list].size());
    options.cache.store(keys[list], std::to_string(winners[list]));
  }
  if (!options.dump_folder.empty()) std::ofstream(options.dump_folder + "/tuning.txt", std::ios::app) << log;
  return winners;
}

}  // namespace marquet::core::cuda
