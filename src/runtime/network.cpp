#include <algorithm>
#include <mutex>

#include "runtime/objects.hpp"
#include "runtime/queue.hpp"

namespace marquet {

struct Network::State {
  explicit State(std::shared_ptr<const Program::State> source)
      : program(std::move(source)), kept_values(program->interpreter.kept().size()) {}

  void run(const std::vector<Memory>& inputs, std::vector<Memory>& outputs, const RunControl& control) {
    core::RunOptions options{.queue = control.queue, .cancelled = control.cancelled};
    core::require(control.timeout_seconds >= 0, "a timeout must not be negative, but is {}", control.timeout_seconds);
    if (control.timeout_seconds > 0) {
      constexpr double longest_seconds = 1e9;  // The clock counts nanoseconds in 63 bits.
      const std::chrono::duration<double> timeout(std::min(control.timeout_seconds, longest_seconds));
      options.deadline = std::chrono::steady_clock::now() + std::chrono::ceil<std::chrono::nanoseconds>(timeout);
    }
    // Only runs that read each other's state need to take turns.
    std::unique_lock lock(mutex, std::defer_lock);
    if (!kept_values.empty()) lock.lock();
    program->run(inputs, outputs, kept_values, std::move(options));
  }

  std::shared_ptr<const Program::State> program;
  std::mutex mutex;
  std::vector<core::Datum> kept_values;
  core::Queue queue;  // Last, so that its jobs end while the rest still exists.
};

Network Program::new_network() const { return Network(std::make_shared<Network::State>(state_)); }

void Network::run_now(const std::vector<Memory>& inputs, std::vector<Memory>& outputs,
                      const RunControl& control) const {
  state_->run(inputs, outputs, control);
}

Result Network::run(const NamedMemory& inputs, const RunOptions& options) const {
  Result result;
  result.network_ = state_;
  const Program::State& program = *state_->program;
  auto work = [network = state_.get(), given = program.inputs_by_position(inputs),
               outputs = program.outputs_by_position(options.outputs), control = options.control,
               named = result.outputs_]() mutable {
    network->run(given, outputs, control);
    for (size_t n = 0; n < outputs.size(); ++n) (*named)[network->program->outputs[n].name] = outputs[n];
  };
  state_->queue.push({options.after, std::move(work), result.event_});
  return result;
}

void Network::reset() const {
  const std::lock_guard lock(state_->mutex);
  std::ranges::fill(state_->kept_values, core::Datum{});
}

const NamedMemory& Result::outputs() const {
  event_.wait();
  return *outputs_;
}

const Memory& Result::operator[](std::string_view name) const {
  const auto found = outputs().find(name);
  if (found != outputs_->end()) return found->second;
  std::vector<std::string> names;
  for (const auto& [known, memory] : *outputs_) names.push_back(known);
  core::fail("there is no output \"{}\"; the outputs are {}", name, names);
}

}  // namespace marquet
