#include "backends/opencl/compile.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "backends/gpu/tuner.hpp"
#include "base/file.hpp"
#include "base/parallel.hpp"

namespace marquet::core::opencl {
namespace {

// Builds each distinct source once.
void build_all(Context& context, std::span<Step> steps, const DiskCache& cache) {
  std::map<std::string_view, std::vector<Step*>> by_source;
  for (Step& step : steps) by_source[step.launch.source].push_back(&step);
  std::vector<std::vector<Step*>> sets;
  for (auto& entry : by_source) sets.push_back(std::move(entry.second));
  parallel_for(std::ssize(sets), [&](int64_t number) {
    const Program program = context.build(sets[number][0]->launch.source, cache);
    for (Step* step : sets[number]) step->program = program;
  });
}

// Candidates for one kernel, which all take the same buffers, run on zeros.
std::vector<double> time_launches(Context& context, const Plan& plan, std::span<const gpu::Launch> launches) {
  std::vector<Step> steps;
  for (const gpu::Launch& launch : launches) steps.push_back({launch});
  build_all(context, steps, {});
  std::vector<Memory> memory(plan.buffers.size());
  for (const int number : launches[0].buffers) {
    const int64_t bytes = plan.sizes.example(plan.buffers[number].elements) * size_of(plan.buffers[number].type);
    memory[number] = context.allocate(bytes);
    context.clear(memory[number].get(), bytes);
  }
  const Memory status = context.allocate(sizeof(Fault));
  const auto queue = context.make_queue(true);

  std::vector<double> seconds;
  for (const Step& step : steps) {
    Launcher launcher(step);
    seconds.push_back(HUGE_VAL);
    if (launcher.most_threads(context.device()) < step.launch.threads) continue;
    launcher.bind(memory, status.get(), plan.sizes.examples());
    // The best of a few runs, unless one is long enough to be trusted.
    for (int round = 0; round < 5 && (round == 0 || seconds.back() < 0.01); ++round) {
      Owned<cl_event> event;
      launcher.enqueue(queue.get(), &event);
      check(api().Finish(queue.get()), "time a kernel");
      seconds.back() = std::min(seconds.back(), 1e-9 * static_cast<double>(interval_of(event.get()).nanoseconds));
    }
  }
  return seconds;
}

}  // namespace

std::vector<Step> compile_steps(Context& context, Plan& plan, const CompileOptions& options) {
  const auto choose = [&](const Kernel& kernel, const gpu::Machine& machine) {
    if (!options.tune) return gpu::generate(plan, kernel, machine);
    return gpu::fastest(
        gpu::candidates(plan, kernel, machine), context.identity(),
        [&](std::span<const gpu::Launch> launches) { return time_launches(context, plan, launches); }, options);
  };
  std::vector<Step> steps;
  for (const Kernel& kernel : plan.kernels) {
    steps.push_back({choose(kernel, context.limits().machine)});
    if (options.dump_folder.empty()) continue;
    write_atomically(fmt::format("{}/kernel_{:03}.cl", options.dump_folder, steps.size() - 1),
                     steps.back().launch.source);
  }
  build_all(context, steps, options.cache);

  // Only a built kernel tells whether its registers leave room for all its threads.
  for (size_t number = 0; number < steps.size(); ++number) {
    Step& step = steps[number];
    gpu::Machine smaller = context.limits().machine;
    while ((smaller.threads = Launcher(step).most_threads(context.device())) < step.launch.threads) {
      step.launch = choose(plan.kernels[number], smaller);
      step.program = context.build(step.launch.source, options.cache);
    }
  }
  return steps;
}

}  // namespace marquet::core::opencl
