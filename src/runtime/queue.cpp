#include "runtime/queue.hpp"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "base/error.hpp"

namespace marquet::core {
namespace {

bool is_ready(const Queue::Job& job) { return std::ranges::all_of(job.after, &Event::is_set); }

void finish(Queue::Job job) {
  std::exception_ptr error;
  try {
    require(is_ready(job), "the network was destroyed while this run still waited for an event");
    for (const Event& event : job.after) event.wait();
    job.work();
  } catch (...) {
    error = std::current_exception();
  }
  job.work = nullptr;  // Lets go of the caller's memory before telling the caller that it is free.
  job.done.set(error);
}

}  // namespace

struct Queue::Shared {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Job> jobs;
  bool closing = false;
};

Queue::Queue() : shared_(std::make_shared<Shared>()) {}

Queue::~Queue() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->closing = true;
    shared_->changed.notify_all();
  }
  if (thread_.get_id() != std::this_thread::get_id()) {
    thread_.join();
    return;
  }
  // An event's callback has dropped the last reference, so this is the queue's own thread.
  serve(*shared_);
  thread_.detach();
}

void Queue::push(Job job) {
  for (const Event& event : job.after) {
    event.on_set([weak = std::weak_ptr(shared_)] {
      const std::shared_ptr<Shared> shared = weak.lock();
      if (!shared) return;
      const std::lock_guard lock(shared->mutex);
      shared->changed.notify_all();
    });
  }
  const std::lock_guard lock(shared_->mutex);
  shared_->jobs.push_back(std::move(job));
  shared_->changed.notify_all();
  if (!thread_.joinable()) thread_ = std::thread([shared = shared_] { serve(*shared); });
}

void Queue::serve(Shared& shared) {
  while (true) {
    std::unique_lock lock(shared.mutex);
    shared.changed.wait(lock,
                        [&] { return shared.closing || (!shared.jobs.empty() && is_ready(shared.jobs.front())); });
    if (shared.jobs.empty()) return;
    Job job = std::move(shared.jobs.front());
    shared.jobs.pop_front();
    lock.unlock();
    finish(std::move(job));
  }
}

}  // namespace marquet::core
