#pragma once

#include <map>

#include "ir/formula.hpp"

namespace marquet::core::gpu {

// A run of instructions that one function of helpers.cl computes in fewer steps.
struct Idiom {
  std::string pattern;  // {0} is the argument, and {1} the plain spelling of the last instruction.
  int argument;
};

// The conversions to and from 8-bit codes, by their last instruction.
std::map<int, Idiom> find_idioms(const Formula& formula);

}  // namespace marquet::core::gpu
