#include "backends/cpu/executable.hpp"

#include <chrono>
#include <list>
#include <mutex>
#include <set>

#include "backends/cpu/steps/step.hpp"
#include "backends/cpu/tasks.hpp"
#include "base/pages.hpp"
#include "base/parallel.hpp"
#include "base/thread_pool.hpp"
#include "plan/arena.hpp"

namespace marquet::core::cpu {
namespace {

struct BoundStep {
  Integers symbols;  // The job refers to them.
  std::unique_ptr<Job> job;
};

// The steps at one set of sizes. Any number of runs may share it.
struct Instance {
  Integers symbols;
  Arena arena;
  std::vector<std::shared_ptr<const BoundStep>> steps;
  Integers task_counts;
  int seats = 1;

  void run(size_t phase, int64_t task, Context context) const {
    context.upcoming = weights_after(phase, task);
    steps[phase]->job->run(task, context);
  }

  // Weights arrive from memory far more slowly than from the cache, and a step with many threads is soon over.
  std::span<const std::byte> weights_after(size_t phase, int64_t task) const {
    constexpr size_t farthest_step = 3;
    const int64_t seat = task * seats / task_counts[phase];
    for (size_t step = phase; step <= phase + farthest_step && step < steps.size(); ++step) {
      const int64_t next = step == phase ? task + 1 : start_of_share(task_counts[step], seat, seats);
      if (next == start_of_share(task_counts[step], seat + 1, seats)) continue;
      const std::span weights = steps[step]->job->first_weights(next);
      if (!weights.empty() || step == phase) return weights;
    }
    return {};
  }
};

// The memory of one run's temporary buffers.
struct Workspace {
  std::shared_ptr<std::byte> memory;
  int64_t bytes = -1;
};

std::set<int> symbols_of(std::span<const Node> nodes) {
  std::set<int> found;
  const Replacement note = [&](const Atom& atom) {
    if (atom.kind == Atom::symbol) found.insert(atom.number);
    return std::optional<Expr>();
  };
  for (const Node& node : nodes) {
    for (const Expr value : node.expressions()) {
      if (value.uses_symbols()) replace(value, note);
    }
  }
  return found;
}

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(Plan& plan, std::shared_ptr<const Machine> machine, const CompileOptions& options)
      : machine_(std::move(machine)), threads_(options.threads > 0 ? options.threads : usable_cores()) {
    for (const Buffer& buffer : plan.buffers) {
      types_.push_back(buffer.type);
      constants_.push_back(buffer.contents.data.get());
    }
    make_steps(plan, options);
    outline_.buffers = plan.buffers;

    summary.launches = std::ssize(steps_);
    summary.weight_bytes = store_.bytes();
    for (const Buffer& buffer : plan.buffers) {
      if (buffer.contents.data) summary.weight_bytes += static_cast<int64_t>(buffer.contents.bytes());
    }
  }

  Fault run(const Run& run) const override {
    const std::shared_ptr<const Instance> instance = instance_for(run.symbols);
    Workspace workspace = borrow_workspace(instance->arena.bytes);
    std::vector<std::byte*> buffers = constants_;
    for (size_t n = 0; n < buffers.size(); ++n) {
      const Buffer& buffer = outline_.buffers[n];
      if (buffer.role == Buffer::input) buffers[n] = static_cast<std::byte*>(run.inputs[buffer.port].handle);
      if (buffer.role == Buffer::output) buffers[n] = static_cast<std::byte*>(run.outputs[buffer.port].handle);
      if (instance->arena.offsets[n] >= 0) buffers[n] = workspace.memory.get() + instance->arena.offsets[n];
    }
    const Fault fault = run.profile != nullptr ? run_timed(*instance, buffers.data(), *run.profile)
                                               : run_tasks(instance->task_counts, threads_, buffers.data(),
                                                           [&](size_t phase, int64_t task, const Context& context) {
                                                             instance->run(phase, task, context);
                                                           });
    const std::scoped_lock lock(mutex_);
    idle_workspaces_.push_back(std::move(workspace));
    return fault;
  }

 private:
  void make_steps(Plan& plan, const CompileOptions& options) {
    std::vector<int> users(plan.buffers.size());
    std::vector<Node> nodes;
    for (const Kernel& kernel : plan.kernels) {
      for (const int buffer : kernel.arguments) ++users[buffer];
      nodes.emplace_back(kernel.node).rename_sources([&](int argument) { return kernel.arguments[argument]; });
    }
    const Binding example{*machine_, types_, plan.sizes.examples(), threads_};
    const Loading loading{plan, example, constants_.data(), users,
                          [&](int64_t bytes, const auto& fill) { return store_.add(bytes, fill, options); }};
    std::vector<int> remaining = users;
    for (size_t n = 0; n < nodes.size();) {
      first_kernels_.push_back(static_cast<int>(n));
      const Step& step = steps_.emplace_back(make_step(std::span(nodes).subspan(n), loading));
      symbols_used_.push_back(symbols_of(std::span(nodes).subspan(n, step.kernels)));
      std::vector<int>& touched = outline_.kernels.emplace_back().arguments;
      touched = nodes[n + step.kernels - 1].writes();
      for (const int buffer : step.reads) ++remaining[touched.emplace_back(buffer)];
      for (const size_t end = n + step.kernels; n < end; ++n) {
        summary.schedules.push_back(step.schedule);
        for (const int buffer : plan.kernels[n].arguments) {
          if (--remaining[buffer] == 0) plan.buffers[buffer].contents.data.reset();
        }
      }
    }
  }

  std::shared_ptr<const Instance> instance_for(std::span<const int64_t> symbols) const {
    constexpr size_t most_instances = 16;
    std::shared_ptr<const Instance> latest;
    {
      const std::scoped_lock lock(mutex_);
      const auto found = std::ranges::find_if(
          instances_, [&](const auto& known) { return std::ranges::equal(known->symbols, symbols); });
      if (found != instances_.end()) {
        instances_.splice(instances_.begin(), instances_, found);
        return instances_.front();
      }
      if (!instances_.empty()) latest = instances_.front();
    }
    const auto instance =
        std::make_shared<Instance>(Instance{{symbols.begin(), symbols.end()}, pack_arena(outline_, symbols)});
    for (size_t n = 0; n < steps_.size(); ++n) {
      // When a decoder's cache grows, most steps stay as they were.
      const auto is_same = [&](int symbol) { return latest->symbols[symbol] == symbols[symbol]; };
      instance->steps.push_back(latest && std::ranges::all_of(symbols_used_[n], is_same) ? latest->steps[n]
                                                                                         : bind(steps_[n], symbols));
      instance->task_counts.push_back(instance->steps.back()->job->tasks());
    }
    instance->seats = seats_for(instance->task_counts, threads_);
    const std::scoped_lock lock(mutex_);
    if (instances_.size() == most_instances) instances_.pop_back();
    return instances_.emplace_front(instance);
  }

  std::shared_ptr<const BoundStep> bind(const Step& step, std::span<const int64_t> symbols) const {
    const auto bound = std::make_shared<BoundStep>(BoundStep{{symbols.begin(), symbols.end()}});
    bound->job = step.bind({*machine_, types_, bound->symbols, threads_});
    return bound;
  }

  Workspace borrow_workspace(int64_t bytes) const {
    Workspace workspace;
    if (const std::scoped_lock lock(mutex_); !idle_workspaces_.empty()) {
      workspace = std::move(idle_workspaces_.back());
      idle_workspaces_.pop_back();
    }
    if (workspace.bytes >= bytes) return workspace;
    // Sizes that creep up, as in decoding, would otherwise allocate on every run.
    if (workspace.memory) bytes += bytes / 2;
    workspace = {};
    return {allocate_pages(bytes), bytes};
  }

  Fault run_timed(const Instance& instance, std::byte* const* buffers, std::vector<KernelTime>& times) const {
    const auto began = std::chrono::steady_clock::now();
    const auto elapsed = [&] {
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
    };
    std::vector<double> starts(steps_.size() + 1);
    const Fault fault =
        run_tasks(instance.task_counts, threads_, buffers, [&](size_t phase, int64_t task, const Context& context) {
          if (task == 0) starts[phase] = elapsed();
          instance.run(phase, task, context);
        });
    starts.back() = elapsed();
    for (int n = 0; n < std::ssize(steps_); ++n)
      times.push_back({first_kernels_[n], starts[n], starts[n + 1] - starts[n]});
    return fault;
  }

  std::shared_ptr<const Machine> machine_;
  int threads_;
  Plan outline_;  // The buffers, and which of them each step uses.
  std::vector<Type> types_;
  std::vector<std::byte*> constants_;
  WeightStore store_;
  std::vector<Step> steps_;
  // By step.
  std::vector<int> first_kernels_;
  std::vector<std::set<int>> symbols_used_;

  mutable std::mutex mutex_;
  mutable std::list<std::shared_ptr<const Instance>> instances_;  // The most recently used first.
  mutable std::vector<Workspace> idle_workspaces_;
};

}  // namespace

std::unique_ptr<Executable> make_executable(Plan& plan, std::shared_ptr<const Machine> machine,
                                            const CompileOptions& options) {
  return std::make_unique<CpuExecutable>(plan, std::move(machine), options);
}

}  // namespace marquet::core::cpu
