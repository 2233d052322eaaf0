#pragma once

namespace marquet::core::interpreter {

// Marks the calling thread as at work in Marquet while it lives. A child process has none of its parent's other
// threads, so if one was at work during the fork, the locks that it held never open. This then throws instead.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();

  // How many forks lie between the first process that used Marquet and this one.
  static int generation();
};

}  // namespace marquet::core::interpreter
