#pragma once

#include "ops/builder.hpp"

// Tensors here are [batch, heads, positions, width].
namespace marquet::core {

// From and to [batch, positions, heads * width].
Tensor split_heads(Tensor x, Expr heads);
Tensor merge_heads(Tensor x);
// Repeats each head, next to itself, until there are this many.
Tensor repeat_heads(Tensor x, Expr heads);

struct AttentionOptions {
  std::optional<double> scale = {};  // 1 / sqrt(width) if missing.
  double softcap = 0;                // If not 0, scores become softcap * tanh(score / softcap) before masking.
  // Each broadcasts to [batch, heads, queries, keys]. A boolean one says which keys count; any other is added.
  std::vector<Tensor> masks = {};
  std::optional<Tensor> sinks = {};  // For each head, a score that takes its share of the softmax but has no value.
};

struct AttentionSteps {
  Tensor scaled, capped, masked, weights;  // The scores at each step, unrounded.
  Tensor output;                           // In the query's type. A query with every key masked gives zeros.
};

// Keys and values may have fewer heads than queries, each serving a run of them.
Tensor attention_scores(Tensor query, Tensor key, std::optional<double> scale);
AttentionSteps attention(Tensor query, Tensor key, Tensor value, const AttentionOptions& options = {});

// Lets query q, which stands at q + offset, see `left` keys before it and `right` after; a negative count is no limit.
// There is one offset, or one for each batch entry.
Tensor band_mask(Expr queries, Expr keys, Tensor offsets, int64_t left, int64_t right);
// Lets each batch entry see its first lengths[b] keys.
Tensor length_mask(Expr keys, Tensor lengths);

// Rotates pairs among the first 2 * n elements of each head, where the cosines and sines are [batch, positions, n].
// A pair is two neighbours if interleaved, and otherwise elements n apart.
Tensor rotate_pairs(Tensor x, Tensor cosines, Tensor sines, bool interleaved);

}  // namespace marquet::core
