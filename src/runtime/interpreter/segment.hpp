#pragma once

#include <mutex>

#include "ops/builder.hpp"
#include "runtime/interpreter.hpp"
#include "runtime/interpreter/content.hpp"

namespace marquet::core::interpreter {

class Environment;

// What a segment takes from the environment, and what must be true of that for the segment to apply.
struct Signature {
  struct Read {
    int slot;
    Kind kind;
    size_t first, count;  // In `tensors`.
  };
  struct Extent {
    int64_t fixed;
    int symbol = -1;
  };
  struct Expected {
    Type type;
    std::vector<Extent> shape;
    std::optional<Array> constant = {};
  };
  // An input of the plan that has room along an axis.
  struct Roomy {
    int port, axis;
    int output = -1;  // The output that grows from it, in the same memory.
    int symbol = -1;  // The extent of the room.
    Expr needed = {};
  };

  std::vector<Read> reads;
  std::vector<Expected> tensors;
  std::vector<int> ports;  // For each input of the plan, which of `tensors` it is.
  GraphBuilder::InputUses uses;
  std::vector<Roomy> rooms;
};

// Consecutive steps of a routine, compiled as one plan.
struct Segment {
  struct Output {
    Type type;
    std::shared_ptr<const Shape> shape;  // Flat if it has an arrangement.
    bool has_arrangement;
    int model_output;  // Or -1.
    bool is_kept;
  };
  // Where a tensor that later steps read comes from.
  struct Source {
    enum From : uint8_t { output, environment, constant };
    From from;
    int number;  // In `outputs`, the signature's `tensors`, or `constants`.
  };
  struct Write {
    int slot;
    Kind kind;
    std::vector<Source> sources;
  };

  size_t end = 0;        // The step after its last. If it has no steps, the first must run on the host.
  bool is_wide = false;  // It keeps the model's precision, for runs that overflow a narrower one.
  Signature signature;
  std::vector<Output> outputs;
  std::vector<Held> constants;
  std::vector<Write> writes;
  std::vector<int> dying;        // Slots from before it that no later step reads.
  std::string nodes_that_index;  // A kernel only flags that an index was out of range, so the error names them all.

  std::shared_ptr<Device> device;
  std::unique_ptr<Executable> executable;  // Null if there is nothing to compute.
  SegmentReport report;
  int64_t own_weight_bytes = 0;  // Those that no earlier segment held.
  mutable std::atomic<int64_t> last_run = 0;
};

// A segment that applies to the environment, with the tensors and sizes that it finds there.
struct Match {
  std::shared_ptr<const Segment> segment;
  std::vector<const Held*> tensors;
  Integers symbols;
};

// The segments that start at one step. Safe to call from many threads.
class SegmentCache {
 public:
  using List = std::vector<std::shared_ptr<const Segment>>;

  // The oldest that applies, so that compiling another never changes how an earlier input runs.
  std::optional<Match> find(const Environment& environment, bool is_wide) const;
  std::shared_ptr<const List> segments() const;
  // Only one thread at a time may call this. When the cache is full, the segment used longest ago leaves.
  void add(std::shared_ptr<const Segment> segment);

  std::atomic<int64_t> last_run_on_host = -1;

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const List> segments_;
};

}  // namespace marquet::core::interpreter
