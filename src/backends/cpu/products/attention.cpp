// Attention for one head and a few queries at a time, so that the scores never leave the cache.

#include "backends/cpu/products/epilogue.hpp"
#include "backends/cpu/products/panels.hpp"

namespace marquet::core::cpu {
namespace {

RowFunction softmax_of(const Attention& attention) {
  return attention.zero_undefined_rows ? RowFunction::softmax_or_zero : RowFunction::softmax;
}

// The keys or the values of one head, as the weights of a product.
class Factor {
 public:
  Factor(const Operand& arranged, const Binding& binding)
      : packer_(arranged, {}, binding), kernel_(binding.machine.kernels.product(Multiplier::f32)) {}

  const Panels& panels() const { return packer_.panels(); }

  const Program& program() const { return packer_.program(); }

  void pack(int64_t head, std::byte* to, const Context& context) const {
    for (int64_t panel = 0; panel < panels().count; ++panel)
      packer_.pack(head, panel, to + panels().offset(0, panel), context);
  }

  // The sums are left in `sums` unless the epilogue stores them.
  void multiply(Rows input, Range rows, const std::byte* packed, const Epilogue& epilogue, Matrix sums,
                Lookahead& lookahead, Context context) const {
    const Stretch all{0, panels().depth * 4};
    const Strip strip{rows.first, rows.count};
    const Rows output{sums.data, even_offsets(rows.count, sums.pitch, context.scratch)};
    for (int64_t panel = 0; panel < panels().count; ++panel) {
      const Range columns = panels()[panel];
      Product product{.input = input,
                      .rows = rows.count,
                      .columns = columns.count,
                      .stretches = {&all, 1},
                      .weights = packed + panels().offset(0, panel),
                      .pitch = panels().pitch(panel),
                      .output = output + columns.first * 4,
                      .lookahead = &lookahead};
      epilogue.direct(product, {{&strip, 1}, columns}, context);
      kernel_(product);
    }
    epilogue.run_rest({{&strip, 1}, {0, panels().columns}}, sums, context);
  }

 private:
  Packer packer_;
  ProductKernel kernel_;
};

// With one query, as in decoding, nothing would be reused, so keys and values are read where they lie.
class SingleQueryJob final : public Job {
 public:
  SingleQueryJob(const Node& node, const Binding& binding)
      : anchor_(*node.as<Attention>()),
        kernels_(binding.machine.kernels),
        query_(anchor_.query.formula, anchor_.query.shape, binding),
        score_(anchor_.score.formula, anchor_.score.shape, binding),
        epilogue_(node.epilogue, node.domain, binding),
        keys_(plain_access(anchor_.key.formula.result(), anchor_.key.shape, binding)),
        values_(plain_access(anchor_.value.formula.result(), anchor_.value.shape, binding)),
        value_pitch_(binding(*stride_along(anchor_.value.formula.result().index[0], 1)) * 4) {
    for (int64_t at = 0; at < query_.columns() * 4; at += kernels_.lanes * 4) vectors_.push_back({at, at + 4});
  }

  static bool suits(const Node& node, const Binding& binding) {
    const Attention& attention = *node.as<Attention>();
    const auto lies_in_vectors = [&](const Operand& operand) {
      return operand.formula.only_load() != nullptr &&
             is_plain(operand.formula.result(), operand.shape, f32, binding.types) &&
             binding(operand.shape[2]) % binding.machine.kernels.lanes == 0;
    };
    return binding(node.domain[1]) == 1 && lies_in_vectors(attention.key) && lies_in_vectors(attention.value) &&
           stride_along(attention.value.formula.result().index[0], 1).has_value();
  }

  int64_t tasks() const override { return query_.rows(); }

  void run(int64_t head, Context context) const override {
    const int64_t keys = score_.columns(), lanes = kernels_.lanes, first_row = 0;
    const auto row = [&](const Program& program) { return Matrix{context.scratch.take(program.columns() * 4), 0}; };
    const Matrix query = row(query_), scores = row(score_), sums = row(epilogue_);
    query_.run({head, 1}, {0, query_.columns()}, query, context);

    const Strip all_keys{head * keys, keys}, first_key{head * keys, 1};
    const Rows key_rows = keys_.rows({{{&all_keys, 1}, {0, query_.columns()}}, keys}, {}, context);
    const Rows partial{context.scratch.take(keys * lanes * 4), even_offsets(keys, lanes * 4, context.scratch)};
    kernels_.product(Multiplier::per_lane)({key_rows, keys, lanes, vectors_, query.data, lanes * 4, partial});
    const Rows weights{scores.data, &first_row};
    std::fill_n(weights.row<float>(0), keys, 0.0F);
    kernels_.fold_across(Fold::add, {partial.base, lanes * 4}, keys, lanes, weights.row<float>(0));
    score_.run({head, 1}, {0, keys}, scores, context);
    kernels_.normalize(softmax_of(anchor_), scores, scores, 1, keys, 0);

    const auto* const values =
        values_.rows({{{&first_key, 1}, {0, epilogue_.columns()}}, 1}, {}, context).row<std::byte>(0);
    const Stretch all{0, keys * 4};
    for (int64_t first = 0, width = lanes * kernels_.panel_vectors; first < epilogue_.columns(); first += width) {
      kernels_.product(Multiplier::f32)({weights,
                                         1,
                                         std::min(width, epilogue_.columns() - first),
                                         {&all, 1},
                                         values + first * 4,
                                         value_pitch_,
                                         {sums.data + first * 4, &first_row}});
    }
    epilogue_.run({head, 1}, {0, epilogue_.columns()}, sums, context);
  }

 private:
  const Attention& anchor_;
  const Kernels& kernels_;
  Program query_, score_, epilogue_;
  Access keys_, values_;
  int64_t value_pitch_;
  std::vector<Stretch> vectors_;
};

class AttentionJob final : public Job {
 public:
  AttentionJob(const Node& node, const EpilogueParts& score, const EpilogueParts& epilogue, const Binding& binding)
      : anchor_(*node.as<Attention>()),
        kernels_(binding.machine.kernels),
        key_rows_(anchor_.key.formula, anchor_.key.shape, binding),
        query_(anchor_.query.formula, anchor_.query.shape, binding),
        query_in_place_(floats_in_place(anchor_.query, binding)),
        score_(score, binding),
        epilogue_(epilogue, binding),
        keys_(Packer::arrange(anchor_.key, {}), binding),
        values_(anchor_.value, binding),
        heads_(binding(node.domain[0])),
        queries_(binding(node.domain[1]), parts(binding), 6) {}

  int64_t tasks() const override { return heads_ * queries_.parts; }

  void run(int64_t task, Context context) const override {
    const int64_t head = task / queries_.parts;
    std::byte* const keys = context.scratch.take(keys_.panels().group_bytes());
    std::byte* const values = context.scratch.take(values_.panels().group_bytes());
    if (std::exchange(*context.kept, head) != head) {
      keys_.pack(head, keys, context);
      values_.pack(head, values, context);
    }
    const Range all = queries_[task % queries_.parts];
    Lookahead lookahead;
    if (task + 1 < tasks()) look_ahead(task + 1, lookahead, context);
    lookahead.pace(all.count * (keys_.panels().count + values_.panels().count));
    const Cut blocks(all.count, divide_up(all.count, block_rows), 6);
    for (int64_t block = 0; block < blocks.parts; ++block) {
      attend({head * queries_.extent + all.first + blocks[block].first, blocks[block].count}, keys, values, lookahead,
             context);
    }
  }

 private:
  static constexpr int64_t block_rows = 48;

  // Every part of a head that goes to another thread packs the keys again, so heads are cut only to even the load.
  int64_t parts(const Binding& binding) const {
    if (heads_ % binding.threads == 0 || heads_ >= 8 * binding.threads) return 1;
    return std::min(divide_up(4 * binding.threads, heads_), query_.rows() / heads_ / 24);
  }

  void look_ahead(int64_t task, Lookahead& lookahead, Context& context) const {
    const int64_t head = task / queries_.parts;
    const auto add = [&](const Program& program, Range rows) {
      const Strip strip{head * (program.rows() / heads_) + rows.first, rows.count};
      program.look_ahead({{&strip, 1}, {0, program.columns()}}, lookahead, context);
    };
    add(query_, queries_[task % queries_.parts]);
    if (task % queries_.parts != 0) return;
    add(key_rows_, {0, key_rows_.rows() / heads_});
    add(values_.program(), {0, key_rows_.rows() / heads_});
  }

  void attend(Range rows, const std::byte* keys, const std::byte* values, Lookahead& lookahead, Context context) const {
    const auto take = [&](int64_t columns) {
      const int64_t pitch = round_up(columns * 4, 64);
      return Matrix{context.scratch.take(rows.count * pitch), pitch};
    };
    const auto lines_of = [&](Matrix matrix) {
      return Rows{matrix.data, even_offsets(rows.count, matrix.pitch, context.scratch)};
    };
    const Matrix queries = take(query_.columns()), scores = take(keys_.panels().columns),
                 sums = take(values_.panels().columns);
    const Strip strip{rows.first, rows.count};
    const Tile query_tile{{&strip, 1}, {0, query_.columns()}};
    if (!query_in_place_) query_.run(query_tile, {&queries, 1}, context);
    const Rows query_rows =
        query_in_place_ ? query_in_place_->rows({query_tile, rows.count}, {}, context) : lines_of(queries);
    keys_.multiply(query_rows, rows, keys, score_, scores, lookahead, context);
    kernels_.normalize(softmax_of(anchor_), scores, scores, rows.count, keys_.panels().columns, 0);
    const Rows weights = lines_of(scores);
    values_.multiply(weights, rows, values, epilogue_, sums, lookahead, context);
  }

  const Attention& anchor_;
  const Kernels& kernels_;
  Program key_rows_, query_;
  std::optional<Access> query_in_place_;
  Epilogue score_, epilogue_;
  Factor keys_, values_;
  int64_t heads_;
  Cut queries_;
};

}  // namespace

Step attention_step(const Node& original, const Loading& loading) {
  Node node = original;
  Attention& attention = *node.as<Attention>();

  attention.value = Packer::arrange(attention.value, {});
  const EpilogueParts score(attention.score.formula, attention.score.shape, loading.example.types, Multiplier::f32);
  const EpilogueParts epilogue(node.epilogue, node.domain, loading.example.types, Multiplier::f32);
  const auto bind = [node, score, epilogue](const Binding& binding) -> std::unique_ptr<Job> {
    if (SingleQueryJob::suits(node, binding)) return std::make_unique<SingleQueryJob>(node, binding);
    return std::make_unique<AttentionJob>(node, score, epilogue, binding);
  };
  return {"fused attention", bind, node.reads()};
}

}  // namespace marquet::core::cpu
