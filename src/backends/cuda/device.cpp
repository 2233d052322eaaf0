#include <array>
#include <filesystem>

#include "backends/backends.hpp"
#include "backends/cuda/compile.hpp"
#include "backends/cuda/compiler.hpp"

namespace marquet::core {
namespace cuda {
namespace {

constexpr int oldest_architecture = 75;

class CudaDevice : public Device {
 public:
  CudaDevice(std::string name, std::shared_ptr<Context> context)
      : name_(std::move(name)), context_(std::move(context)) {}

  std::string name() const override { return name_; }
  std::string description() const override { return context_->description(); }
  Target target() const override { return target_of(context_->hardware()); }

  std::unique_ptr<Executable> compile(Plan& plan, const CompileOptions& options) override {
    return make_executable(context_, plan, compile_steps(*context_, plan, options), options.threads);
  }

  bool has_own_memory() const override { return true; }
  std::shared_ptr<void> allocate(size_t bytes) override { return context_->pool().lend(static_cast<int64_t>(bytes)); }
  void upload(void* handle, const void* from, size_t bytes) override { context_->copy(handle, from, bytes); }
  void download(void* to, void* handle, size_t bytes) override { context_->copy(to, handle, bytes); }

 private:
  std::string name_;
  std::shared_ptr<Context> context_;
};

Hardware hardware_of(CUdevice device) {
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, device), "query the GPU");
    return value;
  };
  return {.architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                          attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          .units = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)};
}

DeviceEntry entry_for(int ordinal) {
  DeviceEntry entry{.name = fmt::format("cuda:{}", ordinal), .is_gpu = true};
  try {
    CUdevice device = 0;
    check(driver().cuDeviceGet(&device, ordinal), "find the GPU");
    std::array<char, 256> name{};
    check(driver().cuDeviceGetName(name.data(), name.size(), device), "query the GPU");
    entry.description = name.data();
    const Hardware hardware = hardware_of(device);
    require(hardware.architecture >= oldest_architecture,
            "it has compute capability {}.{}, but 7.5 is needed; OpenCL may serve it", hardware.architecture / 10,
            hardware.architecture % 10);
    compiler_version();
    entry.open = [device, hardware, name = entry.name, description = entry.description] {
      Hardware used = hardware;
      used.portable = Switches::from_environment().portable;
      return std::make_shared<CudaDevice>(name, std::make_shared<Context>(device, description, used));
    };
  } catch (const Error& error) {
    entry.problem = error.what();
  }
  return entry;
}

}  // namespace
}  // namespace cuda

std::vector<DeviceEntry> cuda_devices() {
  int count = 0;
  try {
    cuda::check(cuda::driver().cuDeviceGetCount(&count), "count the GPUs");
  } catch (const Error& error) {
    std::error_code ignored;
    return {{.name = "cuda",
             .is_gpu = std::filesystem::exists("/dev/nvidiactl", ignored),
             .problem = fmt::format("an NVIDIA GPU and its driver are needed: {}", error.what())}};
  }
  std::vector<DeviceEntry> entries;
  entries.reserve(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) entries.push_back(cuda::entry_for(ordinal));
  return entries;
}

}  // namespace marquet::core
