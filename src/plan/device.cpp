#include "plan/device.hpp"

#include <cstring>

#include "plan/weight_pool.hpp"

namespace marquet::core {

std::shared_ptr<void> CompileOptions::share(std::span<const std::byte> bytes, const WeightPool::Keep& keep) const {
  return weights != nullptr ? weights->share(bytes, keep) : keep();
}

std::shared_ptr<void> Device::allocate(size_t bytes) { return allocate_bytes(bytes); }
void Device::upload(void* handle, const void* from, size_t bytes) { std::memcpy(handle, from, bytes); }
void Device::download(void* to, void* handle, size_t bytes) { std::memcpy(to, handle, bytes); }

}  // namespace marquet::core
