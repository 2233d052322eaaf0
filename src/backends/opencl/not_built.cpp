#include "backends/backends.hpp"

namespace marquet::core {

constexpr const char* problem = "this build has no OpenCL back end; install the OpenCL headers and build again";

std::vector<DeviceEntry> opencl_devices() { return {{.name = "opencl", .problem = problem}}; }

DeviceEntry opencl_device_of(void* /*queue*/) { return opencl_devices().front(); }

}  // namespace marquet::core
