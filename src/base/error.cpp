#include "base/error.hpp"

// Clang and GCC give this template of fmt 9 different names, so Clang cannot find it in a system's library.
#if defined(__clang__) && FMT_VERSION / 10000 == 9
#include <fmt/format.h>
template void fmt::detail::vformat_to(buffer<char>&, string_view, format_args, locale_ref);
#endif

namespace marquet::core {

void throw_error(fmt::string_view format, fmt::format_args arguments) { throw Error(fmt::vformat(format, arguments)); }

void invariant(bool holds, const char* what) { require(holds, "internal error, please report it: {}", what); }

}  // namespace marquet::core
