#pragma once

#include "ir/graph.hpp"
#include "ir/target.hpp"

// Each pass leaves a graph that computes the same outputs. It may leave nodes that nothing needs any more.
namespace marquet::core {

// Drops the nodes, stores and constants that no output needs.
void remove_unused(Graph& graph, const Target& target);
// Writes sizes that the graph assumes to be equal in the same symbols.
void unify_sizes(Graph& graph, const Target& target);
// Computes once what the model computes twice.
void share_equal_nodes(Graph& graph, const Target& target);
// Moves views and borders into the loads that read them.
void inline_views(Graph& graph, const Target& target);
// Computes a map only once along the axes that it does not depend on, as with a mask that is broadcast and then cast.
void shrink_broadcasts(Graph& graph, const Target& target);
// Makes a product of dequantized tensors a product of their 8-bit codes.
void multiply_bytes(Graph& graph, const Target& target);
void fold_constants(Graph& graph, const Target& target);
// Replaces pieces of one tensor that are concatenated again by a view of it.
void rejoin_slices(Graph& graph, const Target& target);
// Find these functions however an exporter spelled them out.
void recognize_normalizations(Graph& graph, const Target& target);
void recognize_gelu(Graph& graph, const Target& target);
// Folds one input in two ways at once, as for its minimum and its maximum.
void merge_reductions(Graph& graph, const Target& target);
// Keeps quantized data in bytes between layers, through sums, pools and concats.
void store_bytes(Graph& graph, const Target& target);
// Scales a product of two activations rather than its operands, which then stay plain loads.
void hoist_scales(Graph& graph, const Target& target);
// Turns a normalisation across pixels into statistics and a map, which channels-last memory suits.
void split_normalizations(Graph& graph, const Target& target);
// Moves each map into the epilogue of the node that produces its last input.
void fuse_epilogues(Graph& graph, const Target& target);
void recognize_attention(Graph& graph, const Target& target);
// Makes one contraction of several that differ only in their constants, such as query, key and value projections.
void merge_siblings(Graph& graph, const Target& target);
// Moves the maps that found no producer into the operands that read them.
void fuse_prologues(Graph& graph, const Target& target);
// Lets a product of one row normalise that row itself.
void fuse_normalizations(Graph& graph, const Target& target);
// Gives a convolution with very few outputs one for each tap as well, and then adds them up with their shifts.
void spread_taps(Graph& graph, const Target& target);
// Transposes an image that is sampled at many places, so that all channels of a pixel are gathered as one row.
void transpose_sampled(Graph& graph, const Target& target);
// Gives a long reduction with few results enough independent work, as partial results and a second reduction.
void split_reductions(Graph& graph, const Target& target);
// Likewise for a deep product, a long softmax and a long scan.
void split_products(Graph& graph, const Target& target);
void split_softmaxes(Graph& graph, const Target& target);
void split_scans(Graph& graph, const Target& target);
// Lets the points of a long update run side by side, unless they touch the same element.
void sort_updates(Graph& graph, const Target& target);
// Turns a long sort into sorts of short runs, and merges.
void split_sorts(Graph& graph, const Target& target);

// Lets contractions multiply in f16 or bf16, and marks the values between them to be stored so.
void lower_precision(Graph& graph, const Target& target, Type precision);

}  // namespace marquet::core
