#include "base/shared_library.hpp"

#include <dlfcn.h>

#include "base/error.hpp"

namespace marquet::core {

SharedLibrary::SharedLibrary(const std::vector<std::string>& names) {
  std::string reasons;
  for (const std::string& name : names) {
    handle_ = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    name_ = name;
    if (handle_ != nullptr) return;
    reasons += fmt::format("{}{}", reasons.empty() ? "" : "; ", dlerror());  // NOLINT(concurrency-mt-unsafe)
  }
  fail("{}", reasons);
}

void* SharedLibrary::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  require(address != nullptr, "{} has no function {}; a newer version is needed", name_, name);
  return address;
}

}  // namespace marquet::core
