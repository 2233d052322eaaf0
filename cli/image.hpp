#pragma once

#include "commands.hpp"

namespace marquet::cli {

bool is_image(std::string_view contents);
// A JPEG or PNG picture as the input that a port asks for: channels first or last, grey or in colour.
Memory parse_image(std::string_view contents, const Port& port, const ImageOptions& options);

}  // namespace marquet::cli
