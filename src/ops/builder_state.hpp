#pragma once

#include <deque>

#include "ops/builder.hpp"

namespace marquet::core {

struct GraphBuilder::State {
  struct Facts {
    Shape shape;  // A copy that does not move when values are added.
    int writer = -1, input = -1;
    bool uses_inputs = false, uses_symbols = false;
    std::optional<Array> known = {};
    std::optional<std::vector<Expr>> known_integers = {};
  };

  Graph graph;
  std::deque<Facts> facts;                       // By value.
  std::vector<std::function<Array()>> contents;  // By input.
  InputUses input_uses;
};

}  // namespace marquet::core
