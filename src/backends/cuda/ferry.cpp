#include "backends/cuda/ferry.hpp"

#include <algorithm>
#include <cstring>

#include "base/parallel.hpp"
#include "base/thread_pool.hpp"

namespace marquet::core::cuda {
namespace {

constexpr int64_t largest_buffer = int64_t{64} << 20;
// Nothing hides the host's copy of the first load out or the last one back, but each load has a fixed cost.
int64_t load_for(int64_t bytes) {
  return divide_up(bytes, divide_up(bytes, std::clamp(bytes / 4, int64_t{1} << 20, int64_t{4} << 20)) * 4096) * 4096;
}

// The driver puts a copy up to this size into its commands, which is sooner.
constexpr int64_t inline_bytes = int64_t{32} << 10;
constexpr int64_t thread_bytes = int64_t{64} << 10;
constexpr int most_threads = 16;

// Unlike the call for one attribute, this does not count ordinary memory as an error.
bool is_pinned(const void* host) {
  unsigned type = 0;
  CUpointer_attribute which = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  void* answer = &type;
  check(driver().cuPointerGetAttributes(1, &which, &answer, to_device_pointer(host)), "look up an address");
  return type != 0;
}

}  // namespace

Ferry::Ferry(const Context& context, int threads)
    : context_(context), threads_(std::min(threads > 0 ? threads : usable_cores(), most_threads)) {}

void Ferry::send(void* device, const void* host, int64_t bytes, CUstream stream) {
  if (bytes <= inline_bytes || is_pinned(host)) return enqueue_copy(device, host, bytes, stream);
  for (int64_t done = 0, load = 0; done < bytes; done += load) {
    load = std::min(load_for(bytes), bytes - done);
    std::byte* place = reserve(outward_, load, stream);
    copy_on_host(place, static_cast<const std::byte*>(host) + done, load);
    enqueue_copy(static_cast<std::byte*>(device) + done, place, load, stream);
  }
}

void Ferry::fetch(void* host, const void* device, int64_t bytes, CUstream stream) {
  if (bytes > inline_bytes && is_pinned(host)) return enqueue_copy(host, device, bytes, stream);
  for (int64_t done = 0, load = 0; done < bytes; done += load) {
    load = std::min(load_for(bytes), bytes - done);
    std::byte* place = reserve(homeward_, load, stream);
    if (events_.size() < arrivals_.size()) {
      CUevent event = nullptr;
      check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "create an event");
      events_.push_back(own(context_.handle(), event, driver().cuEventDestroy));
    }
    if (!arrivals_.empty()) check(driver().cuEventRecord(events_[arrivals_.size() - 1].get(), stream), "mark a copy");
    enqueue_copy(place, static_cast<const std::byte*>(device) + done, load, stream);
    arrivals_.push_back({static_cast<std::byte*>(host) + done, place, load});
  }
}

void Ferry::finish(CUstream stream) {
  if (arrivals_.empty()) check(driver().cuStreamSynchronize(stream), "run the kernels");
  for (size_t number = 0; number < arrivals_.size(); ++number) {
    check(number + 1 < arrivals_.size() ? driver().cuEventSynchronize(events_[number].get())
                                        : driver().cuStreamSynchronize(stream),
          "run the kernels");
    copy_on_host(arrivals_[number].to, arrivals_[number].from, arrivals_[number].bytes);
  }
  arrivals_.clear();
  outward_.used = homeward_.used = 0;
}

std::byte* Ferry::reserve(Hold& hold, int64_t bytes, CUstream stream) {
  bytes = round_up(bytes, 256);
  if (const int64_t needed = hold.used + bytes; needed > hold.capacity) {
    finish(stream);
    if (hold.capacity < largest_buffer) {
      const int64_t capacity = std::min(2 * needed, largest_buffer);
      hold = {context_.allocate_pinned(capacity, &hold == &outward_), capacity};
    }
  }
  hold.used += bytes;
  return static_cast<std::byte*>(hold.memory.get()) + hold.used - bytes;
}

void Ferry::copy_on_host(std::byte* to, const std::byte* from, int64_t bytes) const {
  const int64_t tasks = divide_up(bytes, thread_bytes);
  run_phases({&tasks, 1}, threads_, [=](size_t, int64_t task) {
    const int64_t start = task * thread_bytes;
    std::memcpy(to + start, from + start, std::min(thread_bytes, bytes - start));
  });
}

}  // namespace marquet::core::cuda
