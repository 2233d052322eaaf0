// The attention operators of ONNX Runtime, which its optimiser and model builder write into published files.
#include "onnx/operators/operators.hpp"
#include "ops/attention.hpp"
#include "ops/indexing.hpp"
#include "ops/linear.hpp"
#include "ops/normalization.hpp"
#include "ops/quantize.hpp"

namespace marquet::core::onnx {
namespace {

AttentionOptions options_from(const Call& call) {
  const double scale = call.real("scale", 0);
  return {.scale = scale != 0 ? std::optional(scale) : std::nullopt, .softcap = call.real("softcap", 0)};
}

// Which keys count, from flags for each key or pair, from lengths, or from all ends followed by all starts.
Tensor visible_keys(Tensor mask, Expr batch, Expr keys) {
  require(mask.rank() >= 1 && mask.rank() <= 3, "the key mask must have rank 1 to 3, but has shape {}",
          example_shape(mask));
  if (mask.rank() > 1) {
    const Tensor flags = map(
        mask, [](Scalar flag) { return flag > 0; }, boolean);
    return unsqueeze(flags, axis_range(1, 5 - mask.rank()));
  }
  const Tensor before_end = length_mask(keys, slice(mask, 0, 0, batch));
  if (!mask.sizes().equal(mask.extent(0), batch * 2)) return before_end;
  return map(before_end, length_mask(keys, slice(mask, 0, batch, batch)), [](Scalar a, Scalar b) { return a & !b; });
}

// What Attention and MultiHeadAttention share. Hidden keys get a finite penalty, so a row of them is not zeroed.
AttentionSteps attend(const Call& call, Tensor query, Tensor key, Tensor value, std::optional<Tensor> mask,
                      std::optional<Tensor> bias) {
  AttentionOptions options = options_from(call);
  const Expr queries = query.extent(2), keys = key.extent(2);
  if (bias) options.masks.push_back(*bias);
  if (mask) {
    const double penalty = call.real("mask_filter_value", -10000);
    options.masks.push_back(map(
        visible_keys(*mask, query.extent(0), keys), [&](Scalar visible) { return cast(!visible, f32) * penalty; },
        f32));
  }
  if (call.integer("unidirectional", 0) != 0) {
    options.masks.push_back(band_mask(queries, keys, integer_vector(call.builder, {keys - queries}), -1, 0));
  }
  return attention(query, key, value, options);
}

// `projected` is query, key and value side by side.
void attend_to_projection(Call& call, Tensor projected, size_t mask, size_t past, std::optional<Tensor> bias) {
  require(call.integer("do_rotary", 0) == 0 && call.integer("past_present_share_buffer", 0) == 0,
          "do_rotary and past_present_share_buffer are not supported here; GroupQueryAttention has both");
  const Shape widths = to_shape(call.integers("qkv_hidden_sizes", Integers{}));
  std::vector<Tensor> parts = widths.empty() ? split_evenly(projected, -1, 3) : split(projected, -1, widths);
  require(parts.size() == 3, "qkv_hidden_sizes must have 3 entries, but is {}", widths);
  for (int number = 0; number < 3; ++number) {
    parts[number] = split_heads(parts[number], call.integer("num_heads"));
    if (number > 0 && call.has_input(past))
      parts[number] = concat({pick(call.input(past), 0, number - 1), parts[number]}, 2);
  }
  call.give(merge_heads(attend(call, parts[0], parts[1], parts[2], call.optional_input(mask), bias).output));
  if (call.wants_output(1)) call.give(stack({parts[1], parts[2]}, 0));
}

void attention_node(Call& call) {
  const Tensor x = call.input(0);
  attend_to_projection(call, add_bias(matmul(x, call.input(1)), call.optional_input(2), -1, x.type()), 3, 4,
                       call.optional_input(5));
}

void quantized_attention(Call& call) {
  const Tensor sums = integer_matmul(call.input(0), call.input(1), call.optional_input(6), call.optional_input(7));
  const Tensor numbers = dequantize(sums, {widen(call.input(3)) * widen(call.input(4))}, f32);
  attend_to_projection(call, add_bias(numbers, call.input(2), -1, call.input(2).type()), 5, 8, {});
}

void multi_head_attention(Call& call) {
  require(!call.has_input(8) && !call.has_input(9),
          "a shared cache buffer is not supported here; GroupQueryAttention has one");
  std::vector<Tensor> parts;
  Expr bias_start = 0;
  for (size_t input = 0; parts.size() < 3; ++input) {
    const Tensor x = call.input(input);
    // Rank 5 is [batch, positions, heads, parts, width].
    const int64_t count = x.rank() == 5 ? x.sizes().fix(x.extent(3)) : 1;
    for (int64_t number = 0; number < count; ++number) {
      Tensor part = x.rank() == 5 ? transpose(pick(x, 3, number), {0, 2, 1, 3}) : heads_from(call, "num_heads", x);
      const Shape bias_shape{part.extent(1), 1, part.extent(3)};
      // What comes with its heads split is a cache, and has had its bias.
      if (call.has_input(3) && x.rank() != 4)
        part = part + reshape(slice(call.input(3), 0, bias_start, product(bias_shape)), bias_shape);
      bias_start = bias_start + product(bias_shape);
      parts.push_back(part);
    }
  }
  const Tensor key = after_past(call, 6, parts[1]), value = after_past(call, 7, parts[2]);
  const AttentionSteps steps = attend(call, parts[0], key, value, call.optional_input(4), call.optional_input(5));
  call.give(merge_heads(steps.output));
  call.give(key);
  call.give(value);
  call.give(convert(steps.masked, key.type()));
}

// starts[b], starts[b] + 1, ...
Tensor counting_from(Tensor starts, Expr count) {
  const Tensor column = reshape(convert(starts, i64), {product(starts.shape()), 1});
  return starts.builder().generate(i64, {column.extent(0), count}, [&](Point& point) {
    return point.broadcast(column) + point.position(point.index[1]);
  });
}

Tensor rotary_embedding(Call& call) {
  require(call.integer("is_packed_batching", 0) == 0, "packed batches are not supported; pad the sequences");
  const Tensor x = call.input(0), given = call.input(1);
  require_rank(call.input(2), 2, "the cosines");
  require_rank_at_least(x, 3, "the input");
  const int64_t heads = call.integer("num_heads", 0), rotated_width = call.integer("rotary_embedding_dim", 0);
  const Expr pairs = rotated_width > 0 ? rotated_width / 2 : call.input(2).extent(1);
  const Tensor by_head =
      x.rank() == 4
          ? x
          : split_heads(x, heads > 0 ? heads : divide_evenly(x.sizes(), x.extent(2), pairs * 2, "the hidden size"));
  const Tensor positions = given.rank() == 2 ? given : counting_from(given, by_head.extent(2));
  const auto table = [&](size_t input) { return gather(slice(call.input(input), 1, 0, pairs), positions, 0); };
  const Tensor rotated = rotate_pairs(by_head, table(2), table(3), call.integer("interleaved", 0) != 0);
  return x.rank() == 4 ? rotated : merge_heads(rotated);
}

std::vector<Tensor> grouped_heads(const Call& call) {
  const int64_t heads = call.integer("num_heads"), shared = call.integer("kv_num_heads");
  if (!call.has_input(1)) return split(split_heads(call.input(0), heads + 2 * shared), 1, {heads, shared, shared});
  return {split_heads(call.input(0), heads), split_heads(call.input(1), shared), split_heads(call.input(2), shared)};
}

// The cache, grown to the total length unless it has room already, with x written from `starts` on.
Tensor cached(const Call& call, size_t input, Tensor x, Tensor starts, Expr total) {
  const Tensor past = call.has_input(input) ? call.input(input) : slice(x, 2, 0, 0);
  require_rank(past, 4, "the cache");
  const Expr growth = x.sizes().less(past.extent(2), total) ? total - past.extent(2) : 0;
  return overwrite(pad(past, {0, 0, 0, 0}, {0, 0, growth, 0}), x, starts, 2);
}

void group_query_attention(Call& call) {
  require(!call.has_input(12) && !call.has_input(16) && call.integer("sliding_window_cache", 0) == 0,
          "quantized caches, sliding caches and query_seqlens are not supported; export the model without them");
  std::vector<Tensor> parts = grouped_heads(call);
  const Expr batch = parts[0].extent(0), queries = parts[0].extent(2), total = size_in(call, 6);
  const Tensor lengths = map(convert(reshape(call.input(5), {batch}), i64), [](Scalar last) { return last + 1; });
  // A first prompt is padded on the right, so its entries all start at 0.
  const Tensor starts = call.builder.sizes().equal(queries, total) ? filled(call.builder, i64, {batch}, 0)
                                                                   : lengths - integer_vector(call.builder, {queries});
  for (const int number : {0, 1}) {
    if (call.has_input(14 + number)) {
      const double epsilon =
          call.real(number == 0 ? "q_norm_epsilon" : "k_norm_epsilon", call.real("qk_norm_epsilon", 1e-6));
      parts[number] = layer_norm(parts[number], Normalize::root_mean_square, -1, epsilon, {call.input(14 + number)});
    }
    if (call.integer("do_rotary", 0) == 0) continue;
    const Tensor positions = call.has_input(9) ? call.input(9) : counting_from(starts, queries);
    parts[number] = rotate_pairs(parts[number], gather(call.input(7), positions, 0),
                                 gather(call.input(8), positions, 0), call.integer("rotary_interleaved", 0) != 0);
  }
  const Tensor key = cached(call, 3, parts[1], starts, total), value = cached(call, 4, parts[2], starts, total);

  AttentionOptions options = options_from(call);
  if (call.has_input(10)) options.masks.push_back(slice(call.input(10), -1, 0, total));
  const int64_t window = call.integer("local_window_size", -1);
  options.masks.push_back(length_mask(total, lengths));
  options.masks.push_back(
      band_mask(queries, total, starts, window > 0 ? window - 1 : -1, call.integer("causal", 1) != 0 ? 0 : -1));
  if (call.integer("smooth_softmax", 0) == 1) options.sinks = filled(call.builder, f32, {}, 0);
  if (call.has_input(11)) options.sinks = call.input(11);
  const AttentionSteps steps = attention(parts[0], slice(key, 2, 0, total), slice(value, 2, 0, total), options);
  call.give(merge_heads(steps.output));
  call.give(key);
  call.give(value);
  call.give(convert(call.integer("qk_output", 0) == 2 ? steps.weights : steps.scaled, key.type()));
}

}  // namespace

void add_microsoft_attention_operators(OperatorTable& table) {
  add(table, "com.microsoft.Attention", attention_node);
  add(table, "com.microsoft.QAttention", quantized_attention);
  add(table, "com.microsoft.MultiHeadAttention", multi_head_attention);
  add(table, "com.microsoft.GroupQueryAttention", group_query_attention);
  add(table, "com.microsoft.RotaryEmbedding", rotary_embedding);
}

}  // namespace marquet::core::onnx
