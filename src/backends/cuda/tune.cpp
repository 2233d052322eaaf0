#include <algorithm>
#include <charconv>
#include <fstream>

#include "backends/cuda/chain.hpp"
#include "backends/cuda/compile.hpp"
#include "backends/cuda/compiler.hpp"

namespace marquet::core::cuda {
namespace {

// Candidates are compiled for a whole plan within this number, which takes about 20 s on 16 cores.
constexpr size_t all_trials = 600, fewest_trials = 6, most_trials = 32;
// Ordinary numbers in every float type. Zeros would draw less power and so run faster than real data.
constexpr unsigned char filler = 0x2C;

// Each launch follows another of its kind, as it would follow a layer. Every launch has its own copy of the weights.
double time_step(Context& context, const Plan& plan, const Step& step, CUfunction function, CUstream stream) {
  constexpr size_t launches = 8;
  const auto filled = [&](int64_t bytes) {
    Memory memory = context.allocate(bytes);
    check(driver().cuMemsetD8Async(to_device_pointer(memory.get()), filler, bytes, stream), "fill memory");
    return memory;
  };
  std::map<int, Memory> memory;
  const Memory weights = filled(step.packed_bytes * static_cast<int64_t>(launches));
  for (const int buffer : step.launch.buffers) {
    if (buffer == packed_weights) continue;
    memory[buffer] = filled(plan.sizes.example(plan.buffers[buffer].elements) *
                            static_cast<int64_t>(size_of(plan.buffers[buffer].type)));
  }
  // In a network, the weights of the other layers have pushed a layer's own out of the cache.
  const Memory evicting = step.packed_bytes > 0 ? filled(int64_t{96} << 20) : nullptr;

  const Timeline timeline(context, launches);
  std::vector<Call> calls;
  for (size_t launch = 0; launch < launches; ++launch) {
    const auto address_of = [&](int buffer) -> const void* {
      return buffer == packed_weights ? static_cast<char*>(weights.get()) + launch * step.packed_bytes
                                      : memory[buffer].get();
    };
    calls.push_back(Call::of(step.launch, function, address_of, timeline.status_of(launch), plan.sizes.examples()));
  }
  const std::vector<double> starts = timeline.measure(std::move(calls), stream).starts;
  std::vector<double> pairs;
  for (size_t launch = 2; launch + 2 <= launches; ++launch) pairs.push_back(starts[launch + 2] - starts[launch]);
  std::ranges::sort(pairs);
  return pairs[pairs.size() / 2] / 2;
}

// Candidates with neighbouring estimates are often alike, so later trials lie further apart in the list.
size_t spread(size_t trial, size_t trials, size_t candidates) {
  const size_t skipped = std::min(candidates, (std::getenv("X_TRIALS") ? 7 : 3) * trials) - trials;
  return trial + skipped * trial * trial * trial / (trials * trials * trials);
}

}  // namespace

std::vector<size_t> tune(Context& context, const Plan& plan, const std::vector<std::vector<Candidate>>& lists,
                         const CompileOptions& options) {
  const DiskCache& cache = options.cache;
  const auto open = std::ranges::count_if(lists, [](const auto& list) { return list.size() > 1; });
  const size_t trials = std::getenv("X_TRIALS")
                            ? atoi(std::getenv("X_TRIALS"))
                            : std::clamp(all_trials / std::max<size_t>(open, 1), fewest_trials, most_trials);
  struct Contest {
    size_t list, first_step, steps;
    std::string key;
  };
  std::vector<size_t> winners(lists.size());
  std::vector<Contest> contests;
  std::vector<Step> steps;
  for (size_t list = 0; list < lists.size(); ++list) {
    if (lists[list].size() == 1) continue;
    const size_t count = std::min(trials, lists[list].size());
    std::string key = fmt::format("fastest of {} on {} with {}\n{}", lists[list].size(), context.description(),
                                  compiler_version(), lists[list][0]().launch.source);
    if (const auto known = cache.find(key)) {
      std::from_chars(known->data(), known->data() + known->size(), winners[list]);
      continue;
    }
    contests.push_back({list, steps.size(), count, std::move(key)});
    for (size_t trial = 0; trial < count; ++trial)
      steps.push_back(lists[list][spread(trial, count, lists[list].size())]());
  }

  const std::vector<Function> functions = load_functions(context, steps, DiskCache());
  const CurrentContext current(context.handle());
  const Stream stream = context.make_stream();
  std::string log;
  for (const auto& [list, first, count, key] : contests) {
    std::vector<double> seconds;
    for (size_t trial = first; trial < first + count; ++trial) {
      seconds.push_back(time_step(context, plan, steps[trial], functions[trial].get(), stream.get()));
      log += fmt::format("{}\t{:.2f} us\t{}\n", trial - first, seconds.back() * 1e6, steps[trial].launch.schedule);
    }
    winners[list] = spread(std::ranges::min_element(seconds) - seconds.begin(), count, lists[list].size());
    cache.store(key, std::to_string(winners[list]));
  }
  if (!options.dump_folder.empty()) std::ofstream(options.dump_folder + "/tuning.txt", std::ios::app) << log;
  return winners;
}

}  // namespace marquet::core::cuda
