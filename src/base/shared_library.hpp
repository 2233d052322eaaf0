#pragma once

#include <string>
#include <vector>

namespace marquet::core {

// A library opened at run time, so that one build works on machines with and without it. It is never closed, because
// drivers keep threads of their own.
class SharedLibrary {
 public:
  // Opens the first of these names or paths that loads. Throws Error, with the loader's reason, if none does.
  explicit SharedLibrary(const std::vector<std::string>& names);

  // Throws Error if the library has no such function.
  template <class Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  void* handle_ = nullptr;
  std::string name_;
};

}  // namespace marquet::core
