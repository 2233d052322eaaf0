#include <filesystem>

#include "backends/backends.hpp"

namespace marquet::core {

std::vector<DeviceEntry> cuda_devices() {
  std::error_code ignored;
  return {
      {.name = "cuda",
       .is_gpu = std::filesystem::exists("/dev/nvidiactl", ignored),
       .problem = "this build has no CUDA back end; install the CUDA toolkit or nvidia-cuda-runtime and build again"}};
}

}  // namespace marquet::core
