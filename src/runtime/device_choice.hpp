#pragma once

#include "backends/backends.hpp"

namespace marquet::core {

struct OpenDevice {
  std::shared_ptr<Device> device;
  bool is_gpu;
};

// Every back end's devices, in the order in which "auto" considers them.
std::vector<DeviceEntry> all_devices();

// The devices that a `device` option stands for, in order of preference. Engines that name one device share it.
std::vector<OpenDevice> open_devices(std::string_view choice);

}  // namespace marquet::core
