#pragma once

#include <mutex>

#include "backends/cuda/hardware.hpp"
#include "backends/cuda/pool.hpp"
#include "backends/gpu/source.hpp"
#include "base/disk_cache.hpp"

namespace marquet::core::cuda {

using Function = std::shared_ptr<CUfunc_st>;
using Stream = std::shared_ptr<CUstream_st>;

// The switches of the MARQUET_CUDA environment variable, which are for testing.
struct Switches {
  bool portable = false;  // See Hardware.
  bool serial = false;    // Kernels run one at a time, over an arena that is filled with NaN before each run.
  size_t candidate = 0;   // Each kernel takes this candidate, counting round, instead of the first.

  static Switches from_environment();
};

// One GPU in its primary context, which PyTorch uses too. Safe to call from many threads.
class Context {
 public:
  Context(CUdevice device, std::string description, const Hardware& hardware);

  CUcontext handle() const { return context_; }
  const Hardware& hardware() const { return hardware_; }
  const std::string& description() const { return description_; }

  // It waits for earlier work on the default stream, where callers make their tensors unless they say otherwise.
  Stream make_stream() const;
  Pool& pool() const { return *pool_; }
  // Host memory that kernels can reach. If the host only writes it, it bypasses the host's caches.
  Memory allocate_pinned(int64_t bytes, bool is_only_written = false) const;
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
  CUdevice device_;
  CUcontext context_ = nullptr;
  std::string description_;
  Hardware hardware_;
  std::once_flag has_idle_function_;
  Function idle_function_;
  std::shared_ptr<Pool> pool_;
};

}  // namespace marquet::core::cuda
