#pragma once

#include <map>
#include <mutex>

#include "backends/cuda/driver.hpp"
#include "backends/cuda/hardware.hpp"
#include "backends/gpu/source.hpp"
#include "base/disk_cache.hpp"

namespace marquet::core::cuda {

using Memory = std::shared_ptr<void>;
using Function = std::shared_ptr<CUfunc_st>;
using Stream = std::shared_ptr<CUstream_st>;

// Rounds up by at most an eighth, so that sizes close to each other can share memory.
int64_t size_class(int64_t size);

// The switches of the MARQUET_CUDA environment variable, which are for testing.
struct Switches {
  bool portable = false;  // See Hardware.
  bool serial = false;    // Kernels run one at a time, over an arena that is filled with NaN before each run.
  size_t candidate = 0;   // Each kernel takes this candidate, counting round, instead of the first.

  static Switches from_environment();
};

// One GPU in its primary context, which PyTorch uses too. Safe to call from many threads.
class Context : public std::enable_shared_from_this<Context> {
 public:
  Context(CUdevice device, std::string description, const Hardware& hardware);

  CUcontext handle() const { return context_; }
  const Hardware& hardware() const { return hardware_; }
  const std::string& description() const { return description_; }

  // It waits for earlier work on the default stream, where callers make their tensors unless they say otherwise.
  Stream make_stream() const;
  // Freed memory is kept for a while and given out again, because the driver's own calls wait for the whole GPU.
  Memory allocate(int64_t bytes);
  // Host memory that kernels can reach.
  Memory allocate_pinned(int64_t bytes) const;
  Memory upload(const Array& contents);
  // Between any two of the host and the device. Returns when it is done.
  void copy(void* to, const void* from, size_t bytes) const;
  // Throws unless the caller's pointer is to memory of this GPU.
  void check_import(const void* pointer) const;

  // From the disk cache, or else from the source.
  Function function(const gpu::Launch& launch, const DiskCache& cache);
  // A kernel that takes a status word and only waits for the one before it.
  CUfunction idle_function();

 private:
  Memory allocate_new(int64_t bytes);
  void keep(Memory memory, int64_t bytes);

  CUdevice device_;
  CUcontext context_ = nullptr;
  std::string description_;
  Hardware hardware_;
  std::once_flag has_idle_function_;
  Function idle_function_;
  std::mutex mutex_;
  std::multimap<int64_t, Memory> spare_;
  int64_t spare_bytes_ = 0;
};

}  // namespace marquet::core::cuda
