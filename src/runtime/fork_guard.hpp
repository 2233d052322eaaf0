#pragma once

#include "base/error.hpp"

namespace marquet::core {

// Marks the calling thread as at work in Marquet while it lives. A child process has none of its parent's other
// threads, so if one was at work during the fork, the locks that it held never open. This then throws instead.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

// A GPU's driver does not survive a fork: once one has started, a child's calls to it fail or hang.
void note_driver_started();
// Empty unless this process is such a child.
std::string_view driver_problem();
inline void require_driver() { require(driver_problem().empty(), "{}", driver_problem()); }

}  // namespace marquet::core
