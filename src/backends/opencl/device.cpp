#include <unistd.h>

#include <algorithm>

#include "backends/backends.hpp"
#include "backends/gpu/generate.hpp"
#include "backends/opencl/compile.hpp"

namespace marquet::core {
namespace opencl {
namespace {

std::string description_of(cl_device_id device) {
  return query<std::string>(api().GetDeviceInfo, device, CL_DEVICE_NAME);
}

bool is_gpu(cl_device_id device) {
  return (query<cl_device_type>(api().GetDeviceInfo, device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0;
}

// Calls a function that lists objects. It fails if there are none, as the loader does when it has no driver.
template <class Handle, class Function, class... Arguments>
std::vector<Handle> list(Function function, Arguments... arguments) {
  cl_uint count = 0;
  if (function(arguments..., 0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  std::vector<Handle> handles(count);
  check(function(arguments..., count, handles.data(), nullptr), "list its devices");
  return handles;
}

// GPUs first.
std::vector<cl_device_id> all_devices() {
  std::vector<cl_device_id> devices;
  for (cl_platform_id platform : list<cl_platform_id>(api().GetPlatformIDs)) {
    for (cl_device_id device : list<cl_device_id>(api().GetDeviceIDs, platform, CL_DEVICE_TYPE_ALL)) {
      devices.push_back(device);
    }
  }
  std::ranges::stable_partition(devices, is_gpu);
  return devices;
}

std::string problem_with(cl_device_id device) {
  const auto version = query<std::string>(api().GetDeviceInfo, device, CL_DEVICE_VERSION);
  if (version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1")) {
    return fmt::format("its driver offers {}, but 1.2 is needed", version);
  }
  if (query<cl_bool>(api().GetDeviceInfo, device, CL_DEVICE_COMPILER_AVAILABLE) == CL_FALSE) {
    return "its driver has no compiler";
  }
  return {};
}

class OpenclDevice : public Device {
 public:
  OpenclDevice(std::string name, Owned<cl_context> context, cl_device_id device)
      : name_(std::move(name)), context_(std::make_shared<Context>(std::move(context), device)) {}

  std::string name() const override { return name_; }
  std::string description() const override { return description_of(context_->device()); }

  Target target() const override {
    Target target = gpu::target_of(context_->limits().machine);
    target.has_f64 = context_->limits().has_f64;
    target.wants_shallow_tiles = true;
    return target;
  }

  std::unique_ptr<Executable> compile(Plan& plan, const CompileOptions& options) override {
    return make_executable(context_, plan, compile_steps(*context_, plan, options), options);
  }

  bool has_own_memory() const override { return true; }
  bool shares_host_memory() const override { return context_->limits().shares_host_memory; }
  std::shared_ptr<void> allocate(size_t bytes) override { return context_->allocate(static_cast<int64_t>(bytes)); }
  void upload(void* handle, const void* from, size_t bytes) override {
    context_->upload(static_cast<cl_mem>(handle), from, bytes);
  }
  void download(void* to, void* handle, size_t bytes) override {
    context_->download(to, static_cast<cl_mem>(handle), bytes);
  }

 private:
  std::string name_;
  std::shared_ptr<Context> context_;
};

DeviceEntry entry_for(const std::string& name, cl_device_id device) {
  return {.name = name,
          .description = description_of(device),
          .is_gpu = is_gpu(device),
          .problem = problem_with(device),
          .open = [=] {
            auto context = create("open the device", api().CreateContext, nullptr, 1, &device, nullptr, nullptr);
            return std::make_shared<OpenclDevice>(name, std::move(context), device);
          }};
}

}  // namespace
}  // namespace opencl

std::vector<DeviceEntry> opencl_devices() {
  std::vector<DeviceEntry> entries;
  std::string problem = "no driver offers a device; install your GPU's OpenCL driver, or PoCL for the CPU";
  try {
    for (cl_device_id device : opencl::all_devices()) {
      entries.push_back(opencl::entry_for(fmt::format("opencl:{}", entries.size()), device));
    }
  } catch (const Error& error) {
    problem = fmt::format("an OpenCL loader and driver are needed: {}", error.what());
  }
  if (entries.empty()) entries.push_back({.name = "opencl", .problem = problem});
  return entries;
}

DeviceEntry opencl_device_of(void* queue) {
  using namespace opencl;
  auto* const handle = static_cast<cl_command_queue>(queue);
  auto* const context = query<cl_context>(api().GetCommandQueueInfo, handle, CL_QUEUE_CONTEXT);
  auto* const device = query<cl_device_id>(api().GetCommandQueueInfo, handle, CL_QUEUE_DEVICE);
  DeviceEntry entry = entry_for("opencl", device);
  entry.open = [=] {
    check(api().RetainContext(context), "share the caller's context");
    return std::make_shared<OpenclDevice>("opencl", Owned<cl_context>(context), device);
  };
  return entry;
}

}  // namespace marquet::core
