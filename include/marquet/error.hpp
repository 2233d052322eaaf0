#pragma once

#include <stdexcept>

namespace marquet {

/// Every failure that Marquet reports: a bad model, input or option, or a device that cannot do what was asked.
class __attribute__((visibility("default"))) Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace marquet
