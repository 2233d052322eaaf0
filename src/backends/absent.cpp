// A back end that is not part of the build lists no devices. One that is overrides its function here.

#include "backends/backends.hpp"

namespace marquet::core {

__attribute__((weak)) std::vector<DeviceEntry> cpu_devices() { return {}; }
__attribute__((weak)) std::vector<DeviceEntry> cuda_devices() { return {}; }
__attribute__((weak)) std::vector<DeviceEntry> opencl_devices() { return {}; }

}  // namespace marquet::core
