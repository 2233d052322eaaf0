#pragma once

#include <exception>
#include <functional>
#include <marquet/export.hpp>
#include <memory>

namespace marquet {

/// Something that happens once, such as the end of a run. Copies refer to the same event.
class MARQUET_API Event {
 public:
  /// An event that the caller will set.
  Event();

  /// Marks it as done, or as failed if given an error. Runs that wait for a failed event fail in the same way.
  void set(std::exception_ptr error = nullptr) const;
  bool is_set() const;
  /// Blocks until it is set, and throws its error if it has one.
  void wait() const;
  /// Calls `callback` on the thread that sets the event, or at once if it is set already. It must not throw.
  void on_set(std::function<void()> callback) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace marquet
