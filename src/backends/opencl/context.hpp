#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "backends/gpu/source.hpp"
#include "backends/opencl/api.hpp"
#include "base/disk_cache.hpp"

namespace marquet::core::opencl {

// What a device can do, after MARQUET_OPENCL_LIMITS has lowered it.
struct Limits {
  gpu::Machine machine;
  int64_t largest_buffer, memory;
  bool has_f64, shares_host_memory;

  static Limits of(cl_device_id device);
};

using Program = std::shared_ptr<std::remove_pointer_t<cl_program>>;
using Memory = std::shared_ptr<std::remove_pointer_t<cl_mem>>;

// One device in one OpenCL context. Safe to call from many threads.
class Context : public std::enable_shared_from_this<Context> {
 public:
  Context(Owned<cl_context> context, cl_device_id device);

  cl_context handle() const { return context_.get(); }
  cl_device_id device() const { return device_; }
  const Limits& limits() const { return limits_; }
  // Changes whenever compiled code may.
  const std::string& identity() const { return identity_; }

  Owned<cl_command_queue> make_queue(bool profiles) const;
  Memory allocate(int64_t bytes);
  // Device memory that is the host's own, on a device that shares it.
  Memory wrap(void* host, int64_t bytes, bool writable) const;
  // Throws unless the caller's buffer belongs to this context and is large enough.
  void check_import(cl_mem memory, int64_t bytes) const;
  // These three return when they are done.
  void upload(cl_mem memory, const void* from, size_t bytes) const;
  void download(void* to, cl_mem memory, size_t bytes) const;
  void clear(cl_mem memory, size_t bytes) const;

  // From memory, from the disk cache, or else from the source. Throws with the compiler's messages.
  Program build(const std::string& source, const DiskCache& cache);

 private:
  Program from_binary(const std::string& binary) const;
  Program from_source(const std::string& source) const;
  std::string binary_of(cl_program program) const;

  Owned<cl_context> context_;
  cl_device_id device_;
  Limits limits_;
  std::string options_, identity_;
  Owned<cl_command_queue> transfers_;
  std::atomic<int64_t> allocated_ = 0;
  std::mutex mutex_;
  std::map<std::string, Program::weak_type> programs_;
};

}  // namespace marquet::core::opencl
