#pragma once

#include "ir/graph.hpp"
#include "ir/scalar.hpp"

// Steps that several passes share.
namespace marquet::core {

// Fusion stops here, which keeps registers and compile time in bounds.
constexpr size_t longest_formula = 256;

// Replaces each node by those that `expand` appends for it. One for which it appends none stays.
void expand_nodes(Graph& graph, const std::function<void(Node& node, std::vector<Node>& nodes)>& expand);

// What a later load would give after `scalar` had been stored in `value`.
Scalar as_stored(const Graph& graph, Scalar scalar, int value);

// Replaces the loads of each value for which `definition_of` gives an operand by that operand's formula.
using DefinitionOf = std::function<const Operand*(int value)>;
void inline_loads(const Graph& graph, Formula& formula, const DefinitionOf& definition_of);

// The operand that a node defines, if it is a map whose value need not be stored.
std::optional<Operand> inlinable(const Graph& graph, const Node& node);

// The value that an operand is, whole and unchanged, or -1.
int identical_value(const Graph& graph, const Operand& operand);
// The only store of an epilogue, or null.
const Instruction* only_store(const Node& node);
// What an epilogue with one store leaves in memory, as an operand's formula: at `point`, or where it is if that is
// null.
Formula stored_value(const Graph& graph, const Formula& epilogue, const Index* point);
// The terms of some folds at `point`, and the folds' identities where the guards fail.
Formula guarded_terms(const Formula& terms, const Index& point, const Guards& guards, const std::vector<Op>& folds);
// Whether an access walks its value in the same row-major order as its loop nest.
bool is_in_order(const Graph& graph, const Instruction& access, const Shape& loops);
bool is_product_of_one_row(const Node& node);
// The map that stores `operand` in `value`.
Node map_node(const Operand& operand, int value, std::vector<int> origins);
void add_origins(Node& node, const std::vector<int>& origins);
// Elements, for the example sizes.
int64_t example_count(const Graph& graph, const Shape& shape);

}  // namespace marquet::core
