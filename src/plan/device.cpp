#include "plan/device.hpp"

#include <cstring>

namespace marquet::core {

std::shared_ptr<void> Device::allocate(size_t bytes) { return allocate_bytes(bytes); }
void Device::upload(void* handle, const void* from, size_t bytes) { std::memcpy(handle, from, bytes); }
void Device::download(void* to, void* handle, size_t bytes) { std::memcpy(to, handle, bytes); }

}  // namespace marquet::core
