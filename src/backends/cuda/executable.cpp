#include <algorithm>
#include <bit>
#include <list>
#include <set>
#include <utility>

#include "backends/cuda/chain.hpp"
#include "backends/cuda/compile.hpp"
#include "backends/cuda/ferry.hpp"
#include "plan/arena.hpp"

namespace marquet::core::cuda {
namespace {

// An instance keeps the chains of this many sets of sizes.
constexpr size_t most_chains = 64;

// A kernel reaches a host tensor up to this size sooner in pinned memory than a copy could move it.
constexpr int64_t pinned_bytes = 16384;

// Memory that is kept between runs, and grows when one needs more.
struct Scratch {
  Memory memory;
  int64_t bytes = 0;

  bool grow_to(Context& context, int64_t needed) {
    if (memory && needed <= bytes) return false;
    memory = nullptr;
    memory = context.pool().allocate(needed);
    bytes = needed;
    return true;
  }
};

struct SizedChain {
  Integers symbols;
  Chain chain;
};

// What one run at a time needs for itself.
struct Instance {
  Stream stream;
  Ferry ferry;
  Memory status;  // Pinned, so that the host reads it without a copy.
  Scratch arena;
  Integers capacities;  // By buffer, as they were last placed in the arena.
  Arena places;
  std::vector<Scratch> stand_ins;  // By port, for host memory and for device memory that is not aligned.
  std::vector<Memory> pinned;      // Likewise, for small host tensors that only one kernel uses.
  std::vector<void*> ports;
  std::list<SizedChain> chains;  // The latest first.
  Integers last_symbols, expected_symbols;
};

// An input or output, and the parameters that take it.
struct Port {
  int buffer;
  std::vector<std::pair<size_t, size_t>> parameters = {};
  bool is_touched_once = false;  // By one kernel, which does not go over an input again and again as a product does.
};

class CudaExecutable : public Executable {
 public:
  CudaExecutable(std::shared_ptr<Context> context, Plan& plan, std::vector<LoadedStep> steps, int threads)
      : context_(std::move(context)),
        steps_(std::move(steps)),
        threads_(threads),
        is_serial_(Switches::from_environment().serial) {
    std::set<void*> counted;
    std::map<int, Port> ports;
    for (size_t number = 0; number < steps_.size(); ++number) {
      const LoadedStep& step = steps_[number];
      summary.schedules.push_back(step.launch.schedule);
      Kernel& kernel = lifetimes_.kernels.emplace_back();
      for (size_t parameter = 0; parameter < step.constants.size(); ++parameter) {
        const int buffer = step.launch.buffers[parameter];
        if (void* constant = step.constants[parameter].get()) {
          if (!counted.insert(constant).second) continue;
          summary.weight_bytes += buffer == packed_weights
                                      ? step.packed_bytes
                                      : static_cast<int64_t>(plan.buffers[buffer].contents.bytes());
        } else if (plan.buffers[buffer].role == Buffer::temporary) {
          kernel.arguments.push_back(buffer);
        } else {
          ports.try_emplace(buffer, Port{buffer}).first->second.parameters.emplace_back(number, parameter);
        }
      }
    }
    for (auto& [buffer, port] : ports) {
      const Node& node = plan.kernels[port.parameters[0].first].node;
      const bool rereads =
          plan.buffers[buffer].role == Buffer::input && node.as<Map>() == nullptr && node.as<Normalize>() == nullptr;
      port.is_touched_once =
          port.parameters.size() == 1 && !rereads && node.as<Custom>() == nullptr && node.as<Update>() == nullptr;
      ports_.push_back(std::move(port));
    }
    summary.launches = std::ssize(steps_);
    for (Buffer& buffer : plan.buffers) buffer.contents = {};
    lifetimes_.buffers = plan.buffers;
  }

  Fault run(const Run& run) const override {
    const CurrentContext current(context_->handle());
    // An instance that a failure interrupts is not put back.
    std::unique_ptr<Instance> instance = take_instance();
    CUstream stream = run.queue != nullptr ? static_cast<CUstream>(run.queue) : instance->stream.get();
    try {
      for (size_t port = 0; port < ports_.size(); ++port)
        instance->ports[port] = bring_in(run, *instance, port, stream);
      if (run.profile != nullptr) {
        profile(run, *instance, stream);
      } else {
        Chain& chain = chain_for(run, *instance);
        if (is_serial_)
          check(driver().cuMemsetD8Async(to_device_pointer(instance->arena.memory.get()), 0xFF, instance->arena.bytes,
                                         stream),
                "fill the arena");
        chain.launch(stream);
      }
      for (size_t port = 0; port < ports_.size(); ++port) {
        const auto [place, on_device] = address_of(run, port);
        if (!is_output(port) || instance->ports[port] == place || is_pinned(*instance, port)) continue;
        if (on_device) {
          enqueue_copy(place, instance->ports[port], bytes_of(run, port), stream);
        } else {
          instance->ferry.fetch(place, instance->ports[port], bytes_of(run, port), stream);
        }
      }
      if (run.profile == nullptr) prepare_next_step(run.symbols, *instance);
      instance->ferry.finish(stream);
    } catch (...) {
      driver().cuStreamSynchronize(stream);  // Commands may still refer to the caller's memory.
      throw;
    }
    for (size_t port = 0; port < ports_.size(); ++port) {
      if (!is_output(port) || !is_pinned(*instance, port)) continue;
      std::copy_n(static_cast<const char*>(instance->ports[port]), bytes_of(run, port),
                  static_cast<char*>(address_of(run, port).handle));
    }
    const Fault fault = std::exchange(*static_cast<Fault*>(instance->status.get()), Fault::none);
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(instance));
    return fault;
  }

 private:
  const Buffer& buffer_of(size_t port) const { return lifetimes_.buffers[ports_[port].buffer]; }
  bool is_output(size_t port) const { return buffer_of(port).role == Buffer::output; }
  Address address_of(const Run& run, size_t port) const {
    return (is_output(port) ? run.outputs : run.inputs)[buffer_of(port).port];
  }
  int64_t bytes_of(const Run& run, size_t port) const {
    return evaluate(buffer_of(port).elements, {.symbols = run.symbols}) *
           static_cast<int64_t>(size_of(buffer_of(port).type));
  }

  static bool is_pinned(const Instance& instance, size_t port) {
    return instance.ports[port] == instance.pinned[port].get();
  }

  std::unique_ptr<Instance> take_instance() const {
    if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
      std::unique_ptr<Instance> instance = std::move(idle_.back());
      idle_.pop_back();
      return instance;
    }
    auto instance = std::make_unique<Instance>(
        Instance{context_->make_stream(), Ferry(*context_, threads_), context_->allocate_pinned(sizeof(Fault))});
    *static_cast<Fault*>(instance->status.get()) = Fault::none;
    instance->stand_ins.resize(ports_.size());
    instance->pinned.resize(ports_.size());
    instance->ports.resize(ports_.size());
    return instance;
  }

  // Gives the memory that kernels use for a port.
  void* bring_in(const Run& run, Instance& instance, size_t port, CUstream stream) const {
    const Address address = address_of(run, port);
    const int64_t bytes = bytes_of(run, port);
    if (address.on_device && bytes > 0) {
      if (address.handle != instance.ports[port]) context_->check_import(address.handle);
      if (std::bit_cast<uintptr_t>(address.handle) % 16 == 0) return address.handle;
    }
    if (!address.on_device && bytes <= pinned_bytes && ports_[port].is_touched_once && !buffer_of(port).has_gaps) {
      Memory& pinned = instance.pinned[port];
      if (!pinned) pinned = context_->allocate_pinned(pinned_bytes);
      if (!is_output(port))
        std::copy_n(static_cast<const char*>(address.handle), bytes, static_cast<char*>(pinned.get()));
      return pinned.get();
    }
    Scratch& stand_in = instance.stand_ins[port];
    stand_in.grow_to(*context_, bytes);
    if (is_output(port) && !buffer_of(port).has_gaps) return stand_in.memory.get();
    if (address.on_device) {
      enqueue_copy(stand_in.memory.get(), address.handle, bytes, stream);
    } else {
      instance.ferry.send(stand_in.memory.get(), address.handle, bytes, stream);
    }
    return stand_in.memory.get();
  }

  // Free sizes are rounded up, so that buffers stay in place while they grow a little.
  Integers capacities_for(std::span<const int64_t> symbols) const {
    Integers capacities;
    for (const Buffer& buffer : lifetimes_.buffers) {
      const int64_t elements = buffer.role == Buffer::temporary ? evaluate(buffer.elements, {.symbols = symbols}) : 0;
      capacities.push_back(buffer.elements.is_constant() ? elements : size_class(elements));
    }
    return capacities;
  }

  const Arena& arena_for(std::span<const int64_t> symbols, Instance& instance) const {
    Integers capacities = capacities_for(symbols);
    if (instance.capacities == capacities && instance.arena.memory) return instance.places;
    Plan sized = lifetimes_;
    for (size_t buffer = 0; buffer < capacities.size(); ++buffer) sized.buffers[buffer].elements = capacities[buffer];
    instance.places = pack_arena(sized, {});
    instance.capacities = std::move(capacities);
    if (instance.arena.grow_to(*context_, instance.places.bytes)) instance.chains.clear();
    return instance.places;
  }

  std::vector<Call> calls_for(std::span<const int64_t> symbols, Instance& instance,
                              const std::function<const void*(size_t step)>& status_of) const {
    const Arena& arena = arena_for(symbols, instance);
    std::vector<Call> calls;
    for (const LoadedStep& step : steps_) {
      size_t parameter = 0;
      const auto address_of = [&](int buffer) -> const void* {
        if (const Memory& constant = step.constants[parameter++]) return constant.get();
        return static_cast<char*>(instance.arena.memory.get()) + arena.offsets[buffer];
      };
      Call& call =
          calls.emplace_back(Call::of(step.launch, step.function.get(), address_of, status_of(calls.size()), symbols));
      for (const auto& [variant, function] : step.variants) {
        if (evaluate(variant.size, {.symbols = symbols}) <= variant.largest)
          call.set_kernel(variant.launch, function.get(), symbols);
      }
    }
    for (size_t port = 0; port < ports_.size(); ++port) {
      for (const auto& [step, parameter] : ports_[port].parameters)
        calls[step].parameters[parameter] = to_device_pointer(instance.ports[port]);
    }
    return calls;
  }

  // Sizes that come a second time get a graph, and so do those that change little from the latest.
  Chain& chain_for(const Run& run, Instance& instance) const {
    auto& chains = instance.chains;
    const auto known = std::ranges::find_if(
        chains, [&](const SizedChain& each) { return std::ranges::equal(each.symbols, run.symbols); });
    if (known == chains.end()) {
      std::vector<Call> calls = calls_for(run.symbols, instance, [&](size_t) { return instance.status.get(); });
      if (!chains.empty() && chains.front().chain.become(calls)) {
        chains.front().symbols.assign(run.symbols.begin(), run.symbols.end());
        chains.front().chain.record();
        return chains.front().chain;
      }
      const bool overlaps = context_->hardware().overlaps_launches() && !is_serial_;
      if (chains.size() == most_chains) chains.pop_back();
      chains.push_front(
          {{run.symbols.begin(), run.symbols.end()}, Chain(context_->handle(), std::move(calls), overlaps)});
      return chains.front().chain;
    }
    chains.splice(chains.begin(), chains, known);
    for (size_t port = 0; port < ports_.size(); ++port) {
      for (const auto& [step, parameter] : ports_[port].parameters)
        known->chain.set_parameter(step, parameter, to_device_pointer(instance.ports[port]));
    }
    known->chain.record();
    return known->chain;
  }

  // Sizes that have grown by one, as a decoder's do, will do so again. The graph is updated while the GPU is busy.
  void prepare_next_step(std::span<const int64_t> symbols, Instance& instance) const {
    if (std::ranges::equal(symbols, instance.last_symbols)) return;
    const bool was_expected = std::ranges::equal(symbols, instance.expected_symbols);
    Integers& next = instance.expected_symbols;
    next.assign(symbols.begin(), symbols.end());
    for (size_t symbol = 0; symbol < instance.last_symbols.size(); ++symbol)
      next[symbol] += symbols[symbol] == instance.last_symbols[symbol] + 1 ? 1 : 0;
    instance.last_symbols.assign(symbols.begin(), symbols.end());
    // The arena is in use, so it must stay as it is.
    if (!was_expected || capacities_for(next) != instance.capacities) return;
    if (std::ranges::count(instance.chains, next, &SizedChain::symbols) > 0) return;
    std::vector<Call> calls = calls_for(next, instance, [&](size_t) { return instance.status.get(); });
    if (!instance.chains.front().chain.become(calls)) return;
    instance.chains.front().symbols = next;
    instance.chains.front().chain.update();
  }

  // Launches overlap just as they do in any run. A kernel's time lasts until the next one can go ahead.
  void profile(const Run& run, Instance& instance, CUstream stream) const {
    const Timeline timeline(*context_, steps_.size());
    const auto [starts, fault] = timeline.measure(
        calls_for(run.symbols, instance, [&](size_t step) { return timeline.status_of(step); }), stream);
    for (size_t step = 0; step < steps_.size(); ++step)
      run.profile->push_back({static_cast<int>(step), starts[step], starts[step + 1] - starts[step]});
    *static_cast<Fault*>(instance.status.get()) = fault;
  }

  std::shared_ptr<Context> context_;
  std::vector<LoadedStep> steps_;
  int threads_;
  bool is_serial_;
  Plan lifetimes_;  // The buffers, and for each kernel the temporary ones that it uses.
  std::vector<Port> ports_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Instance>> idle_;
};

}  // namespace

std::unique_ptr<Executable> make_executable(std::shared_ptr<Context> context, Plan& plan, std::vector<LoadedStep> steps,
                                            int threads) {
  return std::make_unique<CudaExecutable>(std::move(context), plan, std::move(steps), threads);
}

}  // namespace marquet::core::cuda
