#include "onnx/defined_operators.hpp"

#include <mutex>

namespace marquet::core::onnx {
namespace {

struct Definitions {
  std::mutex mutex;
  std::multimap<std::string, Operator, std::less<>> by_name;
};

// Never destroyed: models point into it, and its functions may belong to a Python that has shut down.
Definitions& definitions() {
  static auto* const all = new Definitions;
  return *all;
}

}  // namespace

void define_operator(const std::string& name, Operator definition) {
  const size_t dot = name.rfind('.');
  require(dot != std::string::npos && dot > 0 && dot + 1 < name.size(),
          "an operator's name needs a domain and a type, as in \"com.example.Swish\", but is \"{}\"", name);
  const std::string domain = name.substr(0, dot);
  require(domain != "marquet" && domain != "ai.onnx" && !operator_table().contains(name),
          "\"{}\" is reserved for a built-in operator; use a domain of your own", name);
  const std::scoped_lock lock(definitions().mutex);
  definitions().by_name.emplace(name, std::move(definition));
}

const Operator* find_defined_operator(std::string_view name) {
  const std::scoped_lock lock(definitions().mutex);
  const auto [first, last] = definitions().by_name.equal_range(name);
  return first == last ? nullptr : &std::prev(last)->second;
}

}  // namespace marquet::core::onnx
