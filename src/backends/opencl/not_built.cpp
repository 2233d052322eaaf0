#include "backends/backends.hpp"

namespace marquet::core {

constexpr const char* problem = "this build has no OpenCL back end; install the OpenCL headers and build again";

std::vector<DeviceEntry> opencl_devices() { return {{.name = "opencl", .problem = problem}}; }

std::shared_ptr<Device> opencl_device_of(void*) { fail("{}", problem); }

}  // namespace marquet::core
