#pragma once

#include "ops/builder.hpp"
#include "plan/device.hpp"

namespace marquet::core::interpreter {

struct DeviceChoice {
  std::shared_ptr<Device> device;
  std::string reason;  // Why the devices before it were passed over.
};

// The first device that can run the builder's nodes from `first_node` on. Nothing if they leave no work for a run.
std::optional<DeviceChoice> choose_device(GraphBuilder& builder, size_t first_node,
                                          std::span<const std::shared_ptr<Device>> devices);

}  // namespace marquet::core::interpreter
