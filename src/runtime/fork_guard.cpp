#include "runtime/fork_guard.hpp"

#include <pthread.h>

#include <atomic>

namespace marquet::core {
namespace {

std::atomic<int> threads_at_work = 0;
std::atomic<bool> has_driver = false;
// Only a child changes these, before it has a second thread.
bool was_forked_at_work = false, was_forked_with_driver = false;

[[maybe_unused]] const int registration = pthread_atfork(nullptr, nullptr, [] {
  was_forked_with_driver = has_driver;
  was_forked_at_work = threads_at_work > 0;
});

}  // namespace

ForkGuard::ForkGuard() {
  require(!was_forked_at_work,
          "this process was forked while another thread was loading or running a model; fork earlier, or spawn");
  ++threads_at_work;
}

ForkGuard::~ForkGuard() { --threads_at_work; }

void note_driver_started() { has_driver = true; }

std::string_view driver_problem() {
  return was_forked_with_driver ? "this process was forked after a device's driver had started, and drivers do not "
                                  "survive that; spawn it instead"
                                : "";
}

}  // namespace marquet::core
