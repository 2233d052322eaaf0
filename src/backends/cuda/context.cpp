#include "backends/cuda/context.hpp"

#include <charconv>
#include <cstdlib>
#include <ranges>

#include "backends/cuda/compiler.hpp"
#include "backends/cuda/step.hpp"

namespace marquet::core::cuda {

Switches Switches::from_environment() {
  const char* variable = std::getenv("MARQUET_CUDA");
  Switches switches;
  for (const auto part : std::views::split(std::string_view(variable != nullptr ? variable : ""), ',')) {
    const std::string_view name(part.begin(), part.end());
    if (name.starts_with("candidate=")) {
      std::from_chars(name.data() + name.find('=') + 1, name.data() + name.size(), switches.candidate);
      continue;
    }
    require(name == "portable" || name == "serial",
            "MARQUET_CUDA may hold portable, serial and candidate=N, but has \"{}\"", name);
    (name == "portable" ? switches.portable : switches.serial) = true;
  }
  return switches;
}

Context::Context(CUdevice device, std::string description, const Hardware& hardware)
    : device_(device), description_(std::move(description)), hardware_(hardware) {
  // Never released: memory that was handed to the caller may outlive this.
  check(driver().cuDevicePrimaryCtxRetain(&context_, device), "open the GPU");
  pool_ = std::make_shared<Pool>(context_);
}

Stream Context::make_stream() const {
  const CurrentContext current(context_);
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_DEFAULT), "create a stream");
  return own(context_, stream, driver().cuStreamDestroy);
}

Memory Context::allocate_pinned(int64_t bytes, bool is_only_written) const {
  const CurrentContext current(context_);
  void* pointer = nullptr;
  check(driver().cuMemHostAlloc(&pointer, bytes,
                                CU_MEMHOSTALLOC_DEVICEMAP | (is_only_written ? CU_MEMHOSTALLOC_WRITECOMBINED : 0)),
        "allocate pinned memory");
  return own(context_, pointer, driver().cuMemFreeHost);
}

Memory Context::upload(const Array& contents) {
  Memory memory = pool_->allocate_new(std::max<int64_t>(1, static_cast<int64_t>(contents.bytes())));
  copy(memory.get(), contents.data.get(), contents.bytes());
  return memory;
}

void Context::copy(void* to, const void* from, size_t bytes) const {
  if (bytes == 0) return;
  const CurrentContext current(context_);
  enqueue_copy(to, from, static_cast<int64_t>(bytes), CU_STREAM_PER_THREAD);
  check(driver().cuStreamSynchronize(CU_STREAM_PER_THREAD), "copy memory");
}

void Context::check_import(const void* pointer) const {
  int ordinal = -1;
  driver().cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, to_device_pointer(pointer));
  require(ordinal == device_, "a buffer that was given is not memory of cuda:{}", device_);
}

Function Context::function(const gpu::Launch& launch, const DiskCache& cache) {
  const std::string cubin = compile_to_cubin(whole_source(launch), hardware_.architecture, cache);
  const CurrentContext current(context_);
  CUmodule loaded = nullptr;
  check(driver().cuModuleLoadData(&loaded, cubin.data()),
        fmt::format("load a kernel from {}, which must not be newer than the driver", compiler_version()));
  const auto module = own(context_, loaded, driver().cuModuleUnload);
  CUfunction function = nullptr;
  check(driver().cuModuleGetFunction(&function, loaded, gpu::entry_point), "find a kernel");
  check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    static_cast<int>(launch.dynamic_shared_bytes)),
        "reserve shared memory");
  // Kernels can overlap on a multiprocessor only if they divide its memory alike.
  check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100),
        "reserve shared memory");
  return {module, function};
}

CUfunction Context::idle_function() {
  std::call_once(has_idle_function_, [&] {
    idle_function_ = function(
        {fmt::format("extern \"C\" __global__ void {}(unsigned* status) {{ AWAIT_INPUTS(); }}", gpu::entry_point)}, {});
  });
  return idle_function_.get();
}

}  // namespace marquet::core::cuda
