#include "runtime/datum.hpp"

#include <algorithm>

namespace marquet::core {
namespace {

Integers buffer_shape(Integers shape, Room room) {
  if (room.axis >= 0) shape[room.axis] = room.extent;
  return shape;
}

// Between two host buffers that differ along one axis, copies the corner that has `shape`.
void copy_corner(const Array& from, const Array& to, const Integers& shape, int axis) {
  const size_t step = element_count(std::span(shape).subspan(axis + 1)) * size_of(from.type);
  const int64_t rows = element_count(std::span(shape).first(axis));
  for (int64_t row = 0; row < rows; ++row) {
    std::copy_n(from.data.get() + row * from.shape[axis] * step, shape[axis] * step,
                to.data.get() + row * to.shape[axis] * step);
  }
}

}  // namespace

size_t DeviceArray::buffer_bytes() const { return element_count(buffer_shape(shape, room)) * size_of(type); }

DeviceArray DeviceArray::of(Array array) { return {array.type, std::move(array.shape), std::move(array.data)}; }

DeviceArray DeviceArray::allocate(Type type, Integers shape, const std::shared_ptr<Device>& device) {
  if (!device || !device->has_own_memory()) return of(Array::allocate(type, std::move(shape)));
  require(element_count(shape) < int64_t{1} << 56, "a tensor of shape {} is too large for any memory", shape);
  DeviceArray array{type, std::move(shape), nullptr, device};
  array.memory = device->allocate(std::max<size_t>(array.bytes(), 1));
  return array;
}

Array DeviceArray::to_host() const {
  if (room.axis >= 0) {
    Array array = Array::allocate(type, shape);
    copy_corner(DeviceArray{type, buffer_shape(shape, room), memory, device}.to_host(), array, shape, room.axis);
    return array;
  }
  if (!device) return {type, shape, std::static_pointer_cast<std::byte>(memory)};
  Array array = Array::allocate(type, shape);
  if (bytes() > 0) device->download(array.data.get(), memory.get(), bytes());
  return array;
}

DeviceArray DeviceArray::copy_to(const std::shared_ptr<Device>& place) const {
  DeviceArray copy = allocate(type, shape, place);
  copy.copy_from(*this);
  return copy;
}

DeviceArray DeviceArray::with_room(Room wanted, const std::shared_ptr<Device>& place) const {
  if (room == wanted && device == (place && place->has_own_memory() ? place : nullptr)) return *this;
  if (wanted.axis < 0) return copy_to(place);
  const DeviceArray copy = allocate(type, buffer_shape(shape, wanted), place);
  if (bytes() > 0) {
    const Array spread = copy.device ? Array::allocate(type, copy.shape) : copy.to_host();
    copy_corner(to_host(), spread, shape, wanted.axis);
    if (copy.device) copy.copy_from(of(spread));
  }
  return {type, shape, copy.memory, copy.device, wanted};
}

void DeviceArray::copy_from(const DeviceArray& source) const {
  if (bytes() == 0) return;
  if (source.room.axis >= 0) return copy_from(of(source.to_host()));
  if (device) {
    device->upload(memory.get(), source.to_host().data.get(), bytes());
  } else if (source.device) {
    source.device->download(memory.get(), source.memory.get(), bytes());
  } else {
    std::copy_n(static_cast<const std::byte*>(source.memory.get()), bytes(), static_cast<std::byte*>(memory.get()));
  }
}

}  // namespace marquet::core
