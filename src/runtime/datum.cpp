#include "runtime/datum.hpp"

#include <algorithm>

namespace marquet::core {

DeviceArray DeviceArray::of(Array array) { return {array.type, std::move(array.shape), std::move(array.data)}; }

DeviceArray DeviceArray::allocate(Type type, Integers shape, const std::shared_ptr<Device>& device) {
  if (!device || !device->has_own_memory()) return of(Array::allocate(type, std::move(shape)));
  require(element_count(shape) < int64_t{1} << 56, "a tensor of shape {} is too large for any memory", shape);
  DeviceArray array{type, std::move(shape), nullptr, device};
  array.memory = device->allocate(std::max<size_t>(array.bytes(), 1));
  return array;
}

Array DeviceArray::to_host() const {
  if (!device) return {type, shape, std::static_pointer_cast<std::byte>(memory)};
  Array array = Array::allocate(type, shape);
  if (bytes() > 0) device->download(array.data.get(), memory.get(), bytes());
  return array;
}

void DeviceArray::copy_from(const DeviceArray& source) const {
  if (bytes() == 0) return;
  if (device) {
    device->upload(memory.get(), source.to_host().data.get(), bytes());
  } else if (source.device) {
    source.device->download(memory.get(), source.memory.get(), bytes());
  } else {
    std::copy_n(static_cast<const std::byte*>(source.memory.get()), bytes(), static_cast<std::byte*>(memory.get()));
  }
}

}  // namespace marquet::core
