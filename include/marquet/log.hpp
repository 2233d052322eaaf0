#pragma once

#include <functional>
#include <marquet/export.hpp>
#include <string_view>

namespace marquet {

enum class LogLevel {
  progress,  ///< What a slow step, such as compiling, is working on.
  warning,   ///< Something the user would want to fix, such as a GPU that cannot be used.
};

/// The library never prints: it hands each message to this callback, from any thread. There is none at first.
using LogCallback = std::function<void(LogLevel level, std::string_view message)>;
MARQUET_API void set_log_callback(LogCallback callback);

}  // namespace marquet
