#pragma once

#include <atomic>

#include "base/disk_cache.hpp"
#include "plan/plan.hpp"

namespace marquet::core {

// Memory that a kernel can be given. On the host `handle` is a pointer; on a device it is a CUdeviceptr or a cl_mem.
struct Address {
  void* handle = nullptr;
  bool on_device = false;
};

struct KernelTime {
  int kernel;  // The first of the plan's kernels that the launch covers.
  double start_seconds, seconds;
};

struct Run {
  std::span<const int64_t> symbols;
  // An input that an output grows from has that output's address, and may have no buffer in the plan.
  // By port, aligned to their element size. The back end moves host memory to and from the device itself.
  std::span<const Address> inputs, outputs;
  void* queue = nullptr;                       // The caller's CUstream or cl_command_queue, to run in its order.
  std::vector<KernelTime>* profile = nullptr;  // If set, each launch is timed.
};

// A compiled plan.
class Executable {
 public:
  virtual ~Executable() = default;
  // Returns when the outputs are written. Safe to call from many threads.
  [[nodiscard]] virtual Fault run(const Run& run) const = 0;

  struct Summary {
    int64_t launches = 0, weight_bytes = 0;
    std::vector<std::string> schedules;  // By kernel: how it runs, such as "tensor cores, 64x32 tiles".
  };
  Summary summary;
};

class WeightPool;

struct CompileOptions {
  int threads = 0;  // 0 stands for all usable cores.
  bool tune = false;
  std::string dump_folder = {};   // If set, generated kernel sources are written there.
  DiskCache cache = {};           // For compiled kernels and the tuner's choices.
  WeightPool* weights = nullptr;  // Null if the model is compiled only once.

  // A back end passes each weight through this, as it will keep it. `keep` uploads the bytes, or returns their owner.
  std::shared_ptr<void> share(std::span<const std::byte> bytes,
                              const std::function<std::shared_ptr<void>()>& keep) const;
};

// A back end's view of one device. Safe to call from many threads.
class Device {
 public:
  virtual ~Device() = default;
  // As the `device` option spells it, such as "cuda:0"; and the product's name.
  virtual std::string name() const = 0;
  virtual std::string description() const = 0;
  virtual Target target() const = 0;
  // May add to plan.sizes, and may let go of constants as it packs them. The result does not refer to `plan`.
  virtual std::unique_ptr<Executable> compile(Plan& plan, const CompileOptions& options) = 0;

  // Whether it has memory of its own. If not, allocate, upload and download work on host memory.
  virtual bool has_own_memory() const { return false; }
  // Whether its kernels can work on host memory in place.
  virtual bool shares_host_memory() const { return !has_own_memory(); }
  // The pointer held is the handle of an Address.
  virtual std::shared_ptr<void> allocate(size_t bytes);
  virtual void upload(void* handle, const void* from, size_t bytes);
  virtual void download(void* to, void* handle, size_t bytes);
};

}  // namespace marquet::core
