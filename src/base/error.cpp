#include "base/error.hpp"

namespace marquet::core {

void throw_error(fmt::string_view format, fmt::format_args arguments) { throw Error(fmt::vformat(format, arguments)); }

void invariant(bool holds, const char* what) { require(holds, "internal error, please report it: {}", what); }

}  // namespace marquet::core
