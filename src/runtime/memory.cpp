#include <cstring>
#include <marquet/tools.hpp>

#include "base/log.hpp"
#include "runtime/fork_guard.hpp"
#include "runtime/objects.hpp"

namespace marquet {
namespace {

using core::require;

Memory make_memory(Memory::State state) { return Memory(std::make_shared<const Memory::State>(std::move(state))); }

Memory checked(Memory::State state) {
  const size_t bytes = state.layout.bytes();
  if (bytes > state.capacity) {
    core::fail("{} needs {} bytes, but the buffer has {}", to_string(state.layout), bytes, state.capacity);
  }
  require(state.buffer != nullptr || bytes == 0, "the buffer is null");
  const size_t alignment = core::size_of(state.layout.type);
  require(reinterpret_cast<uintptr_t>(state.buffer.get()) % alignment == 0,
          "a buffer of {} must start at a multiple of {} bytes", state.layout.type, alignment);
  return make_memory(std::move(state));
}

// The device whose own memory an engine allocates, or null if that is the host's.
std::shared_ptr<core::Device> memory_device(const Engine& engine) {
  const std::shared_ptr<core::Device>& device = engine.state().devices.front().device;
  return device->has_own_memory() ? device : nullptr;
}

// Calls `visit` with each element's row-major position and its position in the buffer.
void for_each_element(const Layout& layout, const std::function<void(int64_t, int64_t)>& visit) {
  const core::Shape shape = core::to_shape(layout.shape);
  const int64_t count = core::element_count(layout.shape);
  if (count == 0) return;
  const core::Expr offset =
      core::Layout::of(shape, core::arrangement_of(layout)).offset(core::unflatten(core::Expr::axis(0, count), shape));
  for (int64_t position = 0; position < count; ++position) {
    visit(position, layout.is_plain() ? position : core::evaluate(offset, {.axes = {&position, 1}}));
  }
}

}  // namespace

Memory::Memory(const Layout& layout) {
  const size_t bytes = layout.bytes();
  const std::shared_ptr<void> buffer = core::allocate_bytes(bytes);
  std::memset(buffer.get(), 0, bytes);
  *this = make_memory({layout, buffer, bytes});
}

Memory Memory::borrow(Layout layout, void* data, size_t bytes, std::shared_ptr<void> owner) {
  return checked({std::move(layout), {std::move(owner), data}, bytes});
}

Memory Memory::sequence(std::vector<Memory> items) {
  for (const Memory& item : items) require(item && !item.is_sequence(), "a sequence can hold only tensors");
  return make_memory({.items = std::move(items)});
}

Memory Engine::allocate(const Layout& layout) const {
  Memory zeros(layout);
  const std::shared_ptr<core::Device> device = memory_device(*this);
  if (!device) return zeros;
  core::require_driver();
  const size_t bytes = layout.bytes();
  const std::shared_ptr<void> buffer = device->allocate(bytes);
  if (bytes > 0) device->upload(buffer.get(), zeros.handle(), bytes);
  return make_memory({layout, buffer, bytes, device});
}

Memory Engine::borrow(Layout layout, void* handle, size_t bytes, std::shared_ptr<void> owner) const {
  return checked({std::move(layout), {std::move(owner), handle}, bytes, memory_device(*this)});
}

const Memory::State& Memory::state() const {
  require(state_ != nullptr, "this memory holds nothing");
  require(!state_->items, "this memory holds a sequence, not a tensor: use its items");
  return *state_;
}

bool Memory::is_sequence() const { return state_ && state_->items; }

const std::vector<Memory>& Memory::items() const {
  require(is_sequence(), "this memory does not hold a sequence");
  return *state_->items;
}

const Layout& Memory::layout() const { return state().layout; }
std::string Memory::device() const { return state().device ? state().device->name() : ""; }
void* Memory::handle() const { return state().buffer.get(); }

Memory Memory::view(Layout layout) const {
  return checked({std::move(layout), state().buffer, state().capacity, state().device});
}

void Memory::require_type(Type type) const {
  require(type == layout().type, "cannot map memory of {} as {}", layout().type, type);
}

std::shared_ptr<void> Memory::map_bytes(bool writes) const {
  const size_t bytes = layout().bytes();
  if (!state().device) return state().buffer;
  core::require_driver();
  std::shared_ptr<void> copy = core::allocate_bytes(bytes);
  if (bytes == 0) return copy;
  state().device->download(copy.get(), handle(), bytes);
  if (!writes) return copy;
  const auto write_back = [state = state_, copy, bytes](const void* elements) {
    try {
      state->device->upload(state->buffer.get(), elements, bytes);
    } catch (const Error& error) {  // A destructor cannot throw.
      core::warn(fmt::format("mapped memory was not written back: {}", error.what()));
    }
  };
  return {copy.get(), write_back};
}

Memory core::to_memory(const Array& array) { return to_memory(DeviceArray::of(array)); }

Memory core::to_memory(DeviceArray array) {
  const size_t bytes = array.bytes();
  return make_memory({{array.type, std::move(array.shape)}, std::move(array.memory), bytes, std::move(array.device)});
}

core::Array core::to_array(const Memory& memory) {
  const marquet::Layout& layout = memory.layout();
  Array array = Array::allocate(layout.type, layout.shape);
  const auto buffer = std::static_pointer_cast<const std::byte>(memory.map_bytes(false));
  if (layout.is_plain()) {
    std::copy_n(buffer.get(), array.bytes(), array.data.get());
    return array;
  }
  const size_t size = size_of(layout.type);
  for_each_element(layout, [&](int64_t position, int64_t offset) {
    std::copy_n(buffer.get() + offset * size, size, array.data.get() + position * size);
  });
  return array;
}

std::vector<double> values_of(const Memory& memory) { return core::to_array(memory).reals(); }

Memory memory_of(const Layout& layout, const std::vector<double>& values) {
  const int64_t count = core::element_count(layout.shape);
  require(values.size() == count, "the shape {} needs {} values, but {} were given", layout.shape, count,
          values.size());
  Memory memory(layout);
  void* buffer = memory.handle();
  for_each_element(layout, [&](int64_t position, int64_t offset) {
    core::write_real(layout.type, buffer, offset, values[position]);
  });
  return memory;
}

}  // namespace marquet
