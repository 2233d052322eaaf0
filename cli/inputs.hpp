#pragma once

#include "commands.hpp"

namespace marquet::cli {

std::string read_file(const std::string& path);

// The inputs that the -i options give.
NamedMemory read_inputs(const Program& program, const Arguments& arguments);
// The same, with seeded random values for the required inputs that they leave out. Free extents are 1.
NamedMemory read_or_invent_inputs(const Program& program, const Arguments& arguments);

// In a .npz file, item n of a sequence is the member "NAME.n".
std::string item_name(std::string_view sequence, size_t number);

}  // namespace marquet::cli
