#pragma once

#include "ops/builder.hpp"

namespace marquet::core {

// Reads each row as one stream of `from`-bit fields, least significant first, and cuts it into `count` fields of `to`
// bits. The stream goes on with zeros.
Tensor regroup_bits(Tensor x, int from, int to, Expr count, Type type);

}  // namespace marquet::core
