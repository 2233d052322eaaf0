#include <condition_variable>
#include <marquet/event.hpp>
#include <mutex>
#include <vector>

#include "base/error.hpp"

namespace marquet {

struct Event::State {
  std::mutex mutex;
  std::condition_variable changed;
  bool is_set = false;
  std::exception_ptr error;
  std::vector<std::function<void()>> callbacks;
};

Event::Event() : state_(std::make_shared<State>()) {}

void Event::set(std::exception_ptr error) const {
  std::unique_lock lock(state_->mutex);
  core::require(!state_->is_set, "the event is set already");
  state_->is_set = true;
  state_->error = std::move(error);
  const std::vector<std::function<void()>> callbacks = std::move(state_->callbacks);
  state_->changed.notify_all();
  lock.unlock();
  for (const auto& callback : callbacks) callback();
}

bool Event::is_set() const {
  const std::lock_guard lock(state_->mutex);
  return state_->is_set;
}

void Event::wait() const {
  std::unique_lock lock(state_->mutex);
  state_->changed.wait(lock, [&] { return state_->is_set; });
  if (state_->error) std::rethrow_exception(state_->error);
}

void Event::on_set(std::function<void()> callback) const {
  std::unique_lock lock(state_->mutex);
  if (!state_->is_set) return state_->callbacks.push_back(std::move(callback));
  lock.unlock();
  callback();
}

}  // namespace marquet
