#pragma once

#include <marquet/log.hpp>

namespace marquet::core {

// Hands a message to the caller's callback, if there is one.
void report_progress(std::string_view message);
void warn(std::string_view message);

}  // namespace marquet::core
