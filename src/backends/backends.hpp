#pragma once

#include "plan/device.hpp"

namespace marquet::core {

// A device that a back end found, or the reason why it found none that it can use.
struct DeviceEntry {
  std::string name, description;
  bool is_gpu = false;
  std::string problem = {};  // Empty if it is usable; otherwise what is wrong and how to fix it.
  std::function<std::shared_ptr<Device>()> open = {};
};

// Each gives an empty list, and never throws, on a machine without such hardware.
std::vector<DeviceEntry> reference_devices();
std::vector<DeviceEntry> cpu_devices();
std::vector<DeviceEntry> cuda_devices();
std::vector<DeviceEntry> opencl_devices();

// The device of the caller's cl_command_queue, which opens in that queue's context.
DeviceEntry opencl_device_of(void* queue);

}  // namespace marquet::core
