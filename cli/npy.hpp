#pragma once

#include <marquet/program.hpp>

// NumPy's files. NumPy has no names for bfloat16 and the narrower floats, and stores them as opaque bytes.
namespace marquet::cli {

inline constexpr std::string_view npy_magic = "\x93NUMPY";
inline constexpr std::string_view npz_magic = "PK";

// `expected` gives the meaning of opaque bytes, and of int8 or uint8 where it is a narrower integer.
Memory parse_npy(std::string_view contents, Type expected);
std::string to_npy(const Memory& memory);

// An archive's members by name, without their ".npy".
using Members = std::map<std::string, std::string>;
Members parse_npz(std::string_view contents);
std::string to_npz(const Members& members);

}  // namespace marquet::cli
