#include "backends/cuda/pool.hpp"

#include <bit>
#include <utility>

#include "base/error.hpp"

namespace marquet::core::cuda {
namespace {

constexpr int64_t most_spare_bytes = int64_t{1} << 30;
// Returned memory is safe only after a wait for all streams, so it is gathered until that is worth while.
constexpr int64_t most_returned_bytes = int64_t{1} << 27;
constexpr size_t most_returned = 64;

}  // namespace

int64_t size_class(int64_t size) {
  const auto unit = std::max<int64_t>(512, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size))) / 8);
  return std::max<int64_t>(1, (size + unit - 1) / unit) * unit;
}

Memory Pool::allocate_new(int64_t bytes) {
  const CurrentContext current(context_);
  CUdeviceptr pointer = 0;
  CUresult status = driver().cuMemAlloc(&pointer, bytes);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) {
    reclaim(true);
    const std::scoped_lock lock(mutex_);
    spare_.clear();
    spare_bytes_ = 0;
    status = driver().cuMemAlloc(&pointer, bytes);
  }
  check(status, fmt::format("allocate {} bytes", bytes));
  return own(context_, std::bit_cast<void*>(pointer),
             [](void* memory) { driver().cuMemFree(to_device_pointer(memory)); });
}

Memory Pool::take(int64_t bytes, bool is_lent) {
  bytes = size_class(bytes);
  Memory memory = take_spare(bytes);
  if (!memory) {
    reclaim(false);
    memory = take_spare(bytes);
  }
  if (!memory) memory = allocate_new(bytes);
  void* const pointer = memory.get();
  return {pointer, [self = shared_from_this(), memory = std::move(memory), bytes, is_lent](void*) mutable {
            self->put_back(std::move(memory), bytes, is_lent);
          }};
}

Memory Pool::take_spare(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto spare = spare_.extract(bytes);
  if (!spare) return nullptr;
  spare_bytes_ -= bytes;
  return spare.mapped();
}

// What is not kept goes back to the driver, which waits for all streams itself.
void Pool::put_back(Memory memory, int64_t bytes, bool was_lent) {
  const std::scoped_lock lock(mutex_);
  if (bytes + returned_bytes_ > most_spare_bytes) return;
  while (spare_bytes_ + returned_bytes_ + bytes > most_spare_bytes)
    spare_bytes_ -= spare_.extract(std::prev(spare_.end())).key();
  (was_lent ? returned_ : spare_).emplace(bytes, std::move(memory));
  (was_lent ? returned_bytes_ : spare_bytes_) += bytes;
}

void Pool::reclaim(bool at_once) {
  std::multimap<int64_t, Memory> returned;
  {
    const std::scoped_lock lock(mutex_);
    if (!at_once && returned_.size() < most_returned && returned_bytes_ < most_returned_bytes) return;
    returned.swap(returned_);
    returned_bytes_ = 0;
  }
  const CurrentContext current(context_);
  check(driver().cuCtxSynchronize(), "wait for the GPU");
  for (auto& [bytes, memory] : returned) put_back(std::move(memory), bytes, false);
}

}  // namespace marquet::core::cuda
