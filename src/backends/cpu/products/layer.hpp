#pragma once

#include "backends/cpu/products/epilogue.hpp"
#include "backends/cpu/products/nibble_weights.hpp"
#include "backends/cpu/products/tiling.hpp"

namespace marquet::core::cpu {

// A contraction in the form in which product kernels run it, with its weights packed if they are constant.
// In a depthwise layer, the input has a channel for each column.
struct Layer {
  Layer(const Node& contraction, const Factors& factors, const Loading& loading);

  bool is_depthwise() const {
    return factors.multiplier == Multiplier::per_lane || factors.multiplier == Multiplier::per_group;
  }

  int64_t group_size() const { return node.as<Contraction>()->weights.shape.back().constant(); }

  Node node;  // Without the formula of weights that are packed.
  Factors factors;
  EpilogueParts epilogue;
  Operand input, weights;  // As Patch and Packer want them.
  bool is_planar;
  const std::byte* packed = nullptr;
  std::optional<NibbleWeights> nibbles;    // Instead of packed floats.
  const std::byte* corrections = nullptr;  // What flipping the sign of input bytes takes from each column's sum.
  const float* column_terms = nullptr;     // Of balanced weights, as Pairing wants them.
};

// A layer at one set of sizes.
class Multiplication {
 public:
  Multiplication(const Layer& layer, const Binding& binding);

  const Panels& panels() const { return packer_.panels(); }
  const Epilogue& epilogue() const { return epilogue_; }
  int64_t channels() const { return channels_; }
  int64_t channel_bytes() const { return round_up(channels_ * layer_.factors.input_bytes(), 4); }
  int64_t passes() const { return std::ssize(passes_); }
  const Workload& workload() const { return workload_; }

  // What the first pass over a panel reads, if the weights are packed.
  std::span<const std::byte> first_weights(int64_t group, int64_t panel) const;

  // Where the factors of one output lie, from the start of its row of input. At first they are side by side.
  void set_window(const std::vector<Stretch>& stretches);

  // The rows that a product reads. Those of a paired layer are balanced copies, which stay in working memory.
  struct Input {
    Rows rows = {};
    Pairing pairing = {};
  };
  // `find` gives the rows. `is_ready` says that the thread's previous task made the same call.
  Input input(int64_t rows, bool is_ready, Context& context, const std::function<Rows(Context&)>& find) const;

  struct Rectangle {
    int64_t group, panel;
    std::span<const Strip> strips;
    int64_t rows;
  };
  // `sums` has room for the strips. It is left with the epilogue's result, if that has one instead of stores.
  // Its last pass asks for the context's upcoming weights.
  void run(const Rectangle& rectangle, const Input& input, Matrix sums, Lookahead* lookahead, Context context) const;
  // Runs only the epilogue, on sums that were made in another way.
  void finish(const Rectangle& rectangle, Matrix sums, Context context) const;

 private:
  // A part of the sum whose weights stay in the cache while all rows go by.
  struct Pass {
    std::vector<Stretch> stretches;
    int64_t depth = 0;
  };
  void cut_passes(const std::vector<Stretch>& stretches);
  const std::byte* weights_of(const Rectangle& rectangle, Context& context) const;

  const Layer& layer_;
  const Kernels& kernels_;
  ProductKernel kernel_;
  Packer packer_;
  Epilogue epilogue_;
  int64_t channels_;
  bool has_few_rows_;
  Workload workload_;
  Cut depths_;
  std::vector<Pass> passes_;
  std::vector<Stretch> window_;
};

}  // namespace marquet::core::cpu
