#pragma once

#include <variant>

#include "plan/device.hpp"

namespace marquet::core {

// The extent that a tensor's buffer has along one axis, which the tensor can grow into.
struct Room {
  int axis = -1;  // -1 if the buffer fits exactly.
  int64_t extent = 0;
  bool operator==(const Room&) const = default;
};

// A tensor in host memory or in a device's own. Copies share the elements.
struct DeviceArray {
  Type type = f32;
  Integers shape;
  std::shared_ptr<void> memory;         // Holds the handle of an Address, aligned to the element size.
  std::shared_ptr<Device> device = {};  // Null for host memory.
  Room room = {};                       // Only values kept between runs have any.

  static DeviceArray of(Array array);
  // In host memory if `device` is null or has none of its own.
  static DeviceArray allocate(Type type, Integers shape, const std::shared_ptr<Device>& device);

  size_t bytes() const { return element_count(shape) * size_of(type); }
  size_t buffer_bytes() const;
  Address address() const { return {memory.get(), device != nullptr}; }
  // Shares the elements if they are on the host already, and have no room.
  Array to_host() const;
  // `place` is as for `allocate`. The second shares the elements if they lie so already.
  DeviceArray copy_to(const std::shared_ptr<Device>& place) const;
  DeviceArray with_room(Room wanted, const std::shared_ptr<Device>& place) const;
  // Overwrites the elements, which have no room, with those of a tensor of the same size, wherever either lies.
  void copy_from(const DeviceArray& source) const;
};

// What a name in a model stands for while it runs: nothing (left out, or an empty optional), a tensor, a sequence.
using Datum = std::variant<std::monostate, DeviceArray, std::vector<DeviceArray>>;

}  // namespace marquet::core
