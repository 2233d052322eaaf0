#include <algorithm>
#include <bit>

#include "backends/opencl/compile.hpp"

namespace marquet::core::opencl {
namespace {

// Temporary buffers whose lifetimes do not meet, and which so share one allocation.
using Slot = std::vector<int>;

// Whole allocations rather than parts of one arena: no size limit binds them together, and no two objects overlap.
std::vector<Slot> share_temporaries(const Plan& plan, const std::vector<Step>& steps) {
  std::map<int, std::pair<size_t, size_t>> lifetimes;
  for (size_t step = 0; step < steps.size(); ++step) {
    for (const int buffer : steps[step].launch.buffers) {
      if (plan.buffers[buffer].role != Buffer::temporary) continue;
      lifetimes.try_emplace(buffer, step, step).first->second.second = step;
    }
  }
  std::multimap<int64_t, int, std::greater<>> largest_first;
  for (const auto& [buffer, lifetime] : lifetimes) {
    largest_first.emplace(plan.sizes.example(plan.buffers[buffer].elements) * size_of(plan.buffers[buffer].type),
                          buffer);
  }
  std::vector<Slot> slots;
  std::vector<std::map<size_t, size_t>> busy;  // By slot: from each tenant's last step to its first.
  for (const auto& [bytes, buffer] : largest_first) {
    const auto [first, last] = lifetimes[buffer];
    const auto is_free = [first = first, last = last](const std::map<size_t, size_t>& tenants) {
      const auto next = tenants.lower_bound(first);
      return next == tenants.end() || next->second > last;
    };
    const size_t slot = std::ranges::find_if(busy, is_free) - busy.begin();
    slots.resize(std::max(slots.size(), slot + 1));
    busy.resize(slots.size());
    slots[slot].push_back(buffer);
    busy[slot][last] = first;
  }
  return slots;
}

bool may_fault(const Plan& plan) {
  for (const Kernel& kernel : plan.kernels) {
    for (const Formula* formula : kernel.node.formulas()) {
      if (std::ranges::count(formula->code, Op::bound, &Instruction::op) > 0) return true;
    }
  }
  return std::ranges::any_of(plan.buffers, &Buffer::narrowed);
}

// Memory that is kept between runs, and grows when one needs more.
class Scratch {
 public:
  const Memory& at_least(Context& context, int64_t bytes) {
    if (bytes > bytes_ || !memory_) {
      memory_ = nullptr;
      memory_ = context.allocate(bytes);
      bytes_ = bytes;
    }
    return memory_;
  }

 private:
  Memory memory_;
  int64_t bytes_ = 0;
};

// What one run at a time needs for itself.
struct Instance {
  Owned<cl_command_queue> queue, profiling_queue;
  std::vector<Launcher> launchers;
  Memory status;
  std::vector<Memory> memory;         // By buffer.
  std::vector<Scratch> slots, ports;  // The latter stand in for the caller's host memory.
  std::optional<Integers> symbols;    // Those that the launchers are bound for.
};

class OpenclExecutable : public Executable {
 public:
  OpenclExecutable(std::shared_ptr<Context> context, Plan& plan, std::vector<Step> steps, const CompileOptions& options)
      : context_(std::move(context)),
        steps_(std::move(steps)),
        slots_(share_temporaries(plan, steps_)),
        constants_(plan.buffers.size()),
        may_fault_(may_fault(plan)) {
    for (size_t number = 0; number < steps_.size(); ++number) {
      gpu::Launch& launch = steps_[number].launch;
      launch.source = {};
      summary.schedules.push_back(launch.schedule);
      for (const int buffer : launch.buffers) {
        const Buffer::Role role = plan.buffers[buffer].role;
        if (role == Buffer::constant && !constants_[buffer])
          upload_constant(buffer, plan.buffers[buffer].contents, options);
        if (role != Buffer::input && role != Buffer::output) continue;
        if (std::ranges::count(ports_, buffer) == 0) ports_.push_back(buffer);
        if (port_steps_.empty() || port_steps_.back() != number) port_steps_.push_back(number);
      }
    }
    summary.launches = std::ssize(steps_);
    for (Buffer& buffer : plan.buffers) buffer.contents = {};
    buffers_ = plan.buffers;
  }

  Fault run(const Run& run) const override {
    // An instance that a failure interrupts is not put back.
    std::unique_ptr<Instance> instance = take_instance();
    cl_command_queue queue = queue_for(run, *instance);
    Fault fault = Fault::none;
    try {
      bind(run, *instance, queue);
      std::vector<Owned<cl_event>> events(run.profile != nullptr ? steps_.size() : 0);
      for (size_t step = 0; step < steps_.size(); ++step) {
        instance->launchers[step].enqueue(queue, events.empty() ? nullptr : &events[step]);
      }
      fetch_outputs(run, *instance, queue);
      if (may_fault_) enqueue_read(queue, instance->status.get(), &fault, sizeof(fault));
      check(api().Finish(queue), "run the kernels");
      report_times(events, run);
    } catch (...) {
      api().Finish(queue);  // Commands may still refer to the caller's memory.
      throw;
    }
    if (fault != Fault::none) context_->clear(instance->status.get(), sizeof(Fault));
    for (const int port : ports_) instance->memory[port] = nullptr;
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(instance));
    return fault;
  }

 private:
  void upload_constant(int buffer, const Array& contents, const CompileOptions& options) {
    const auto upload = [&] {
      Memory memory = context_->allocate(static_cast<int64_t>(contents.bytes()));
      context_->upload(memory.get(), contents.data.get(), contents.bytes());
      return memory;
    };
    constants_[buffer] =
        std::static_pointer_cast<Memory::element_type>(options.share({contents.data.get(), contents.bytes()}, upload));
    summary.weight_bytes += static_cast<int64_t>(contents.bytes());
  }

  int64_t bytes_of(int buffer, const Run& run) const {
    return evaluate(buffers_[buffer].elements, {.symbols = run.symbols}) * size_of(buffers_[buffer].type);
  }
  bool is_output(int buffer) const { return buffers_[buffer].role == Buffer::output; }
  Address address_of(int buffer, const Run& run) const {
    return (is_output(buffer) ? run.outputs : run.inputs)[buffers_[buffer].port];
  }

  // Whether kernels can work on the caller's host memory itself. OpenCL leaves two buffers over one place undefined.
  bool is_shared(int buffer, const Run& run) const {
    void* host = address_of(buffer, run).handle;
    return context_->limits().shares_host_memory && std::bit_cast<uintptr_t>(host) % 16 == 0 &&
           bytes_of(buffer, run) > 0 &&
           std::ranges::count_if(ports_, [&](int other) { return address_of(other, run).handle == host; }) == 1;
  }

  std::unique_ptr<Instance> take_instance() const {
    if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
      std::unique_ptr<Instance> instance = std::move(idle_.back());
      idle_.pop_back();
      return instance;
    }
    auto instance = std::make_unique<Instance>();
    instance->queue = context_->make_queue(false);
    for (const Step& step : steps_) instance->launchers.emplace_back(step);
    instance->status = context_->allocate(sizeof(Fault));
    context_->clear(instance->status.get(), sizeof(Fault));
    instance->memory = constants_;
    instance->slots.resize(slots_.size());
    instance->ports.resize(ports_.size());
    return instance;
  }

  cl_command_queue queue_for(const Run& run, Instance& instance) const {
    auto* const given = static_cast<cl_command_queue>(run.queue);
    if (given != nullptr) {
      const auto info = api().GetCommandQueueInfo;
      require(query<cl_context>(info, given, CL_QUEUE_CONTEXT) == context_->handle() &&
                  query<cl_device_id>(info, given, CL_QUEUE_DEVICE) == context_->device(),
              "the queue belongs to another context or device; make the engine from that queue");
      require((query<cl_command_queue_properties>(info, given, CL_QUEUE_PROPERTIES) &
               CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) == 0,
              "the queue runs out of order, but an in-order one is needed");
    }
    if (run.profile == nullptr) return given != nullptr ? given : instance.queue.get();
    if (given != nullptr) check(api().Finish(given), "finish the caller's queue");
    if (!instance.profiling_queue) instance.profiling_queue = context_->make_queue(true);
    return instance.profiling_queue.get();
  }

  Memory port_memory(int buffer, const Run& run, Scratch& stand_in, cl_command_queue queue) const {
    const Address address = address_of(buffer, run);
    const int64_t bytes = bytes_of(buffer, run);
    if (address.on_device) {
      context_->check_import(static_cast<cl_mem>(address.handle), bytes);
      return {Memory(), static_cast<cl_mem>(address.handle)};
    }
    if (is_shared(buffer, run)) return context_->wrap(address.handle, bytes, is_output(buffer));
    Memory memory = stand_in.at_least(*context_, bytes);
    if (bytes > 0 && (!is_output(buffer) || buffers_[buffer].has_gaps)) {
      check(api().EnqueueWriteBuffer(queue, memory.get(), CL_FALSE, 0, bytes, address.handle, 0, nullptr, nullptr),
            "upload an input");
    }
    return memory;
  }

  // While the sizes stay the same, only kernels that touch an input or output are given new arguments.
  void bind(const Run& run, Instance& instance, cl_command_queue queue) const {
    for (size_t port = 0; port < ports_.size(); ++port) {
      instance.memory[ports_[port]] = port_memory(ports_[port], run, instance.ports[port], queue);
    }
    const auto bind_launcher = [&](Launcher& launcher) {
      launcher.bind(instance.memory, instance.status.get(), run.symbols);
    };
    if (instance.symbols && std::ranges::equal(*instance.symbols, run.symbols)) {
      for (const size_t step : port_steps_) bind_launcher(instance.launchers[step]);
      return;
    }
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      int64_t bytes = 0;
      for (const int buffer : slots_[slot]) {
        bytes = std::max(bytes, bytes_of(buffer, run));
        instance.memory[buffer] = nullptr;
      }
      for (const int buffer : slots_[slot]) instance.memory[buffer] = instance.slots[slot].at_least(*context_, bytes);
    }
    std::ranges::for_each(instance.launchers, bind_launcher);
    instance.symbols.emplace(run.symbols.begin(), run.symbols.end());
  }

  static void enqueue_read(cl_command_queue queue, cl_mem memory, void* to, size_t bytes) {
    check(api().EnqueueReadBuffer(queue, memory, CL_FALSE, 0, bytes, to, 0, nullptr, nullptr), "download an output");
  }

  void fetch_outputs(const Run& run, const Instance& instance, cl_command_queue queue) const {
    for (const int buffer : ports_) {
      const Address address = address_of(buffer, run);
      if (!is_output(buffer) || address.on_device) continue;
      cl_mem memory = instance.memory[buffer].get();
      if (!is_shared(buffer, run)) {
        enqueue_read(queue, memory, address.handle, bytes_of(buffer, run));
        continue;
      }
      // Mapping is what makes the device's writes visible in the host's memory.
      cl_int status = CL_SUCCESS;
      void* mapped = api().EnqueueMapBuffer(queue, memory, CL_FALSE, CL_MAP_READ, 0, bytes_of(buffer, run), 0, nullptr,
                                            nullptr, &status);
      check(status, "map an output");
      check(api().EnqueueUnmapMemObject(queue, memory, mapped, 0, nullptr, nullptr), "map an output");
    }
  }

  static void report_times(const std::vector<Owned<cl_event>>& events, const Run& run) {
    for (size_t step = 0; step < events.size(); ++step) {
      const Interval interval = interval_of(events[step].get());
      const cl_ulong start = interval.start_nanoseconds - interval_of(events[0].get()).start_nanoseconds;
      run.profile->push_back({static_cast<int>(step), 1e-9 * static_cast<double>(start),
                              1e-9 * static_cast<double>(interval.nanoseconds)});
    }
  }

  std::shared_ptr<Context> context_;
  std::vector<Step> steps_;
  std::vector<Slot> slots_;
  std::vector<Buffer> buffers_;
  std::vector<Memory> constants_;  // By buffer.
  std::vector<int> ports_;         // The input and output buffers that some step uses.
  std::vector<size_t> port_steps_;
  bool may_fault_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Instance>> idle_;
};

}  // namespace

std::unique_ptr<Executable> make_executable(std::shared_ptr<Context> context, Plan& plan, std::vector<Step> steps,
                                            const CompileOptions& options) {
  return std::make_unique<OpenclExecutable>(std::move(context), plan, std::move(steps), options);
}

}  // namespace marquet::core::opencl
