#pragma once

#include <map>
#include <marquet/event.hpp>
#include <marquet/memory.hpp>

namespace marquet {

/// An input or output of a program.
struct Port {
  std::string name;
  Layout layout;
  std::vector<std::string> symbols = {};  ///< By axis: the model's name for the extent, or empty.
  bool has_shape = true;                  ///< False if even the rank is unknown.
  bool is_sequence = false, is_optional = false;
  bool has_default = false;  ///< An input that may be left out, because the model has a value for it.
};

using NamedMemory = std::map<std::string, Memory, std::less<>>;

struct RunControl {
  /// The caller's CUstream or cl_command_queue. The run follows the work that is already in it.
  void* queue = nullptr;
  /// A run fails once it has taken this long, or once `cancelled` returns true. Both are checked between the compiled
  /// stretches of a model and at each iteration of a loop. A timeout of 0 means none.
  double timeout_seconds = 0;
  std::function<bool()> cancelled = {};
};

struct RunOptions {
  /// Memory to write outputs into. The others are allocated: on the device if any input is there, else on the host.
  NamedMemory outputs = {};
  /// Events that must be set before the run starts.
  std::vector<Event> after = {};
  RunControl control = {};
};

/// The outputs of a run that may still be under way.
class MARQUET_API Result {
 public:
  /// Set when the run has ended.
  const Event& event() const { return event_; }
  /// These wait for the run, and throw its error if it failed.
  const Memory& operator[](std::string_view name) const;
  const NamedMemory& outputs() const;

 private:
  friend class Network;
  Result() = default;

  Event event_;
  std::shared_ptr<NamedMemory> outputs_ = std::make_shared<NamedMemory>();
  std::shared_ptr<void> network_;  // A network that goes away drops the runs that still wait for an event.
};

/// One user of a program, with its own queue of runs and its own copy of the state that the model keeps between runs.
/// Its runs happen in order; those of different networks overlap. Copies refer to the same network.
class MARQUET_API Network {
 public:
  /// Queues a run and returns at once. The memory must stay as it is until the result's event is set.
  Result run(const NamedMemory& inputs, const RunOptions& options = {}) const;
  /// Runs on the calling thread, with the least overhead. Both lists go by position in the program's ports, and an
  /// output that holds nothing is allocated. Many threads may call it at once.
  void run_now(const std::vector<Memory>& inputs, std::vector<Memory>& outputs, const RunControl& control = {}) const;
  /// Returns the state to its initial values.
  void reset() const;

  struct State;
  explicit Network(std::shared_ptr<State> state) : state_(std::move(state)) {}

 private:
  std::shared_ptr<State> state_;
};

/// A model compiled for an engine. Copies refer to the same program, and every call is safe from many threads.
class MARQUET_API Program {
 public:
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// The position of a port. These throw, and list the names there are, if there is no such port.
  std::size_t input_position(std::string_view name) const;
  std::size_t output_position(std::string_view name) const;
  const Port& input(std::string_view name) const { return inputs()[input_position(name)]; }
  const Port& output(std::string_view name) const { return outputs()[output_position(name)]; }
  /// The model's own entries, and those fields of its header that are set: producer_name, domain, model_version,
  /// description, graph_name and graph_description.
  const std::map<std::string, std::string>& metadata() const;
  const std::map<std::string, std::string>& header() const;
  /// The name of the device that it prefers, such as "cuda:0".
  std::string device() const;

  /// The network that every program has, and a further one that shares its kernels and weights.
  const Network& network() const { return network_; }
  Network new_network() const;
  Result run(const NamedMemory& inputs, const RunOptions& options = {}) const { return network_.run(inputs, options); }

  /// JSON: the ports, kernels, layouts and memory of what is compiled so far.
  std::string report() const;
  /// Runs once and times each kernel. The result is JSON in the trace format that Perfetto opens.
  std::string profile(const NamedMemory& inputs) const;

  struct State;
  explicit Program(std::shared_ptr<const State> state);

 private:
  std::shared_ptr<const State> state_;
  Network network_;
};

}  // namespace marquet
