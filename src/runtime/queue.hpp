#pragma once

#include <marquet/event.hpp>
#include <thread>
#include <vector>

namespace marquet::core {

// Does jobs in order, on a thread that it starts for the first of them.
class Queue {
 public:
  struct Job {
    std::vector<Event> after;
    std::function<void()> work;
    Event done;  // Fails if the work throws or one of `after` failed.
  };

  Queue();
  Queue(const Queue&) = delete;
  // Finishes the jobs that can run, and fails those that still wait for an event.
  ~Queue();

  void push(Job job);

 private:
  struct Shared;
  static void serve(Shared& shared);

  std::shared_ptr<Shared> shared_;
  std::thread thread_;
};

}  // namespace marquet::core
