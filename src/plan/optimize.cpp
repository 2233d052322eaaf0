#include "plan/optimize.hpp"

#include <algorithm>

#include "passes/passes.hpp"

namespace marquet::core {
namespace {

struct Pass {
  std::string_view name;
  void (*run)(Graph&, const Target&);
  bool is_optional = true;
};

// Views go in first, so that a transposed weight is never stored and every later pass sees through reshapes.
constexpr Pass passes[] = {
    {"unify_sizes", unify_sizes},
    {"inline_views", inline_views},
    {"shrink_broadcasts", shrink_broadcasts},
    {"multiply_bytes", multiply_bytes},
    {"fold_constants", fold_constants, false},
    {"rejoin_slices", rejoin_slices},
    {"share_equal_nodes", share_equal_nodes},
    {"recognize_normalizations", recognize_normalizations},
    {"recognize_gelu", recognize_gelu},
    {"store_bytes", store_bytes},
    {"hoist_scales", hoist_scales},
    {"merge_reductions", merge_reductions},
    {"fuse_epilogues", fuse_epilogues},
    {"split_normalizations", split_normalizations},
    {"recognize_attention", recognize_attention},
    {"merge_siblings", merge_siblings},
    {"split_products", split_products},
    {"fuse_prologues", fuse_prologues},
    {"fuse_normalizations", fuse_normalizations},
    {"spread_taps", spread_taps},
    {"split_softmaxes", split_softmaxes},
    {"transpose_sampled", transpose_sampled},
    {"split_reductions", split_reductions},
    {"split_scans", split_scans},
    {"sort_updates", sort_updates},
    {"split_sorts", split_sorts, false},
};

}  // namespace

void optimize(Graph& graph, const Target& target, const PlanOptions& options) {
  std::vector<std::string_view> names;
  for (const Pass& pass : passes) names.push_back(pass.name);
  for (const std::string& name : options.skipped_passes) {
    require(std::ranges::count(names, name) > 0, "there is no pass named \"{}\"; the passes are {}", name, names);
  }
  remove_unused(graph, target);
  verify(graph);
  if (!target.optimizes) return;

  for (const Pass& pass : passes) {
    if ((pass.is_optional && !options.optimize) || std::ranges::count(options.skipped_passes, pass.name) > 0) continue;
    pass.run(graph, target);
    remove_unused(graph, target);
    if (!options.after_pass) continue;
    verify(graph);
    options.after_pass(pass.name, graph);
  }
  verify(graph);
  if (options.precision != f32) lower_precision(graph, target, options.precision);
}

}  // namespace marquet::core
