#include "runtime/interpreter/fork_guard.hpp"

#include <pthread.h>

#include <atomic>

#include "base/error.hpp"

namespace marquet::core::interpreter {
namespace {

std::atomic<int> threads_at_work = 0;
// Only a child changes these, before it has a second thread.
int forks = 0;
bool was_forked_at_work = false;

[[maybe_unused]] const int registration = pthread_atfork(nullptr, nullptr, [] {
  ++forks;
  was_forked_at_work = threads_at_work > 0;
});

}  // namespace

ForkGuard::ForkGuard() {
  require(!was_forked_at_work,
          "this process was forked while another thread was loading or running a model; fork earlier, or spawn");
  ++threads_at_work;
}

ForkGuard::~ForkGuard() { --threads_at_work; }

int ForkGuard::generation() { return forks; }

}  // namespace marquet::core::interpreter
