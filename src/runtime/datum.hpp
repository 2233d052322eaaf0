#pragma once

#include <variant>

#include "plan/device.hpp"

namespace marquet::core {

// A tensor in host memory or in a device's own. Copies share the elements.
struct DeviceArray {
  Type type = f32;
  Integers shape;
  std::shared_ptr<void> memory;         // Holds the handle of an Address, aligned to the element size.
  std::shared_ptr<Device> device = {};  // Null for host memory.

  static DeviceArray of(Array array);
  // In host memory if `device` is null or has none of its own.
  static DeviceArray allocate(Type type, Integers shape, const std::shared_ptr<Device>& device);

  size_t bytes() const { return element_count(shape) * size_of(type); }
  Address address() const { return {memory.get(), device != nullptr}; }
  // Shares the elements if they are on the host already.
  Array to_host() const;
  // Overwrites the elements with those of a tensor of the same size, wherever either lies.
  void copy_from(const DeviceArray& source) const;
};

// What a name in a model stands for while it runs: nothing (left out, or an empty optional), a tensor, a sequence.
using Datum = std::variant<std::monostate, DeviceArray, std::vector<DeviceArray>>;

}  // namespace marquet::core
