#include "backends/opencl/context.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <sstream>

#include "base/disk_cache.hpp"

namespace marquet::core::opencl {
namespace {

template <class Value>
Value property(cl_device_id device, cl_device_info name) {
  return query<Value>(api().GetDeviceInfo, device, name);
}

// Such as "threads=64 local_bytes=16384".
void apply_environment(Limits& limits) {
  const char* setting = secure_getenv("MARQUET_OPENCL_LIMITS");
  std::istringstream words(setting != nullptr ? setting : "");
  for (std::string name; std::getline(words >> std::ws, name, '=');) {
    int64_t value = -1;
    words >> value;
    const auto lower = [&]<class Number>(std::string_view wanted, Number& limit, int64_t least) {
      if (name != wanted) return false;
      require(value >= least, "MARQUET_OPENCL_LIMITS must give {} a number of at least {}", name, least);
      limit = static_cast<Number>(std::min<int64_t>(limit, value));
      return true;
    };
    // Schedules for a large GPU can be tried on a small device, so this one may also go up.
    if (name == "units") limits.machine.units = 4096;
    require(lower("units", limits.machine.units, 1) || lower("threads", limits.machine.threads, 1) ||
                lower("local_bytes", limits.machine.shared_bytes, 1024) ||
                lower("buffer_bytes", limits.largest_buffer, 1) || lower("memory_bytes", limits.memory, 1) ||
                lower("double", limits.has_f64, 0) || lower("shared_memory", limits.shares_host_memory, 0),
            "MARQUET_OPENCL_LIMITS has \"{}\", but takes units, threads, local_bytes, buffer_bytes, memory_bytes, "
            "double and shared_memory, as in \"threads=64 double=0\"",
            name);
  }
}

}  // namespace

Limits Limits::of(cl_device_id device) {
  const auto bytes = [&](cl_device_info name) { return static_cast<int64_t>(property<cl_ulong>(device, name)); };
  // Larger groups gain little, and many kernels cannot have them. Drivers keep a little local memory for themselves.
  Limits limits{.machine = {.dialect = gpu::opencl_dialect(),
                            .units = static_cast<int>(property<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS)),
                            .threads = static_cast<int>(
                                std::min<size_t>(property<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE), 256)),
                            .shared_bytes = std::min<int64_t>(bytes(CL_DEVICE_LOCAL_MEM_SIZE), 49152) - 64},
                .largest_buffer = bytes(CL_DEVICE_MAX_MEM_ALLOC_SIZE),
                .memory = bytes(CL_DEVICE_GLOBAL_MEM_SIZE),
                .has_f64 = property<std::string>(device, CL_DEVICE_EXTENSIONS).find("cl_khr_fp64") != std::string::npos,
                .shares_host_memory = property<cl_bool>(device, CL_DEVICE_HOST_UNIFIED_MEMORY) != CL_FALSE};
  apply_environment(limits);
  return limits;
}

Context::Context(Owned<cl_context> context, cl_device_id device)
    : context_(std::move(context)), device_(device), limits_(Limits::of(device)), transfers_(make_queue(false)) {
  options_ = "-cl-std=CL1.2 -w";
  if ((property<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0) {
    options_ += " -cl-fp32-correctly-rounded-divide-sqrt";
  }
  identity_ = options_;
  for (const cl_platform_info name : {CL_PLATFORM_NAME, CL_PLATFORM_VERSION}) {
    auto* const platform = property<cl_platform_id>(device, CL_DEVICE_PLATFORM);
    identity_ += "\n" + query<std::string>(api().GetPlatformInfo, platform, name);
  }
  for (const cl_device_info name : {CL_DEVICE_VENDOR, CL_DEVICE_NAME, CL_DEVICE_VERSION, CL_DRIVER_VERSION}) {
    identity_ += "\n" + property<std::string>(device, name);
  }
}

Owned<cl_command_queue> Context::make_queue(bool profiles) const {
  return create("make a queue", api().CreateCommandQueue, handle(), device_, profiles ? CL_QUEUE_PROFILING_ENABLE : 0);
}

Memory Context::allocate(int64_t bytes) {
  require(bytes <= limits_.largest_buffer, "a tensor needs {} bytes, but the OpenCL device's largest buffer has {}",
          bytes, limits_.largest_buffer);
  bytes = std::max<int64_t>(bytes, 1);
  // Drivers allocate lazily, so they would notice only in the middle of a run.
  require(allocated_ + bytes <= limits_.memory,
          "the OpenCL device is out of memory: {} more bytes are needed, and {} of its {} are in use", bytes,
          allocated_.load(), limits_.memory);
  auto memory = create("allocate memory", api().CreateBuffer, handle(), CL_MEM_READ_WRITE, bytes, nullptr);
  allocated_ += bytes;
  return {memory.release(), [self = shared_from_this(), bytes](cl_mem released) {
            Release{}(released);
            self->allocated_ -= bytes;
          }};
}

Memory Context::wrap(void* host, int64_t bytes, bool writable) const {
  return create("use host memory", api().CreateBuffer, handle(),
                CL_MEM_USE_HOST_PTR | (writable ? CL_MEM_READ_WRITE : CL_MEM_READ_ONLY), bytes, host);
}

void Context::check_import(cl_mem memory, int64_t bytes) const {
  require(query<cl_context>(api().GetMemObjectInfo, memory, CL_MEM_CONTEXT) == handle(),
          "the cl_mem belongs to another context; make the engine from a queue of that context");
  const auto size = query<size_t>(api().GetMemObjectInfo, memory, CL_MEM_SIZE);
  require(size >= static_cast<size_t>(bytes), "the cl_mem has {} bytes, but its tensor needs {}", size, bytes);
  require(std::bit_cast<uintptr_t>(query<void*>(api().GetMemObjectInfo, memory, CL_MEM_HOST_PTR)) % 16 == 0,
          "the cl_mem uses host memory that is not aligned to 16 bytes");
}

void Context::upload(cl_mem memory, const void* from, size_t bytes) const {
  if (bytes == 0) return;
  check(api().EnqueueWriteBuffer(transfers_.get(), memory, CL_TRUE, 0, bytes, from, 0, nullptr, nullptr), "upload");
  // A blocking write promises only that the host's memory may be reused.
  check(api().Finish(transfers_.get()), "upload");
}

void Context::download(void* to, cl_mem memory, size_t bytes) const {
  if (bytes == 0) return;
  check(api().EnqueueReadBuffer(transfers_.get(), memory, CL_TRUE, 0, bytes, to, 0, nullptr, nullptr), "download");
}

void Context::clear(cl_mem memory, size_t bytes) const {
  const cl_uchar zero = 0;
  check(api().EnqueueFillBuffer(transfers_.get(), memory, &zero, 1, 0, bytes, 0, nullptr, nullptr), "clear memory");
  check(api().Finish(transfers_.get()), "clear memory");
}

Program Context::build(const std::string& source, const DiskCache& cache) {
  if (!cache.gathers()) {
    if (const std::scoped_lock lock(mutex_); Program known = programs_[source].lock()) return known;
  }
  const std::string key = identity_ + "\n" + source;
  const std::optional<std::string> binary = cache.find(key);
  Program program = binary ? from_binary(*binary) : nullptr;
  if (!program) {
    program = from_source(source);
    cache.store(key, binary_of(program.get()));
  }
  const std::scoped_lock lock(mutex_);
  std::erase_if(programs_, [](const auto& entry) { return entry.second.expired(); });
  programs_[source] = program;
  return program;
}

// Null if the driver no longer takes it.
Program Context::from_binary(const std::string& binary) const {
  const size_t length = binary.size();
  const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
  Owned<cl_program> program(api().CreateProgramWithBinary(handle(), 1, &device_, &length, &bytes, nullptr, nullptr));
  if (!program || api().BuildProgram(program.get(), 1, &device_, options_.c_str(), nullptr, nullptr) != CL_SUCCESS) {
    return nullptr;
  }
  return program;
}

Program Context::from_source(const std::string& source) const {
  const char* text = source.c_str();
  Program program = create("take a kernel's source", api().CreateProgramWithSource, handle(), 1, &text, nullptr);
  const cl_int status = api().BuildProgram(program.get(), 1, &device_, options_.c_str(), nullptr, nullptr);
  if (status == CL_BUILD_PROGRAM_FAILURE) {
    fail("OpenCL could not build a kernel:\n{:.2000}",
         query<std::string>(api().GetProgramBuildInfo, program.get(), device_, CL_PROGRAM_BUILD_LOG));
  }
  check(status, "build a kernel");
  return program;
}

// A caller's context may have other devices, for which nothing was built.
std::string Context::binary_of(cl_program program) const {
  const auto count = query<cl_uint>(api().GetProgramInfo, program, CL_PROGRAM_NUM_DEVICES);
  const auto fetch = [&]<class Value>(cl_program_info name, std::vector<Value> values) {
    check(api().GetProgramInfo(program, name, count * sizeof(Value), values.data(), nullptr), "save a kernel");
    return values;
  };
  const std::vector<size_t> sizes = fetch(CL_PROGRAM_BINARY_SIZES, std::vector<size_t>(count));
  const auto built = std::ranges::max_element(sizes);
  std::string binary(*built, '\0');
  std::vector<char*> places(count);
  places[built - sizes.begin()] = binary.data();
  fetch(CL_PROGRAM_BINARIES, places);
  return binary;
}

}  // namespace marquet::core::opencl
