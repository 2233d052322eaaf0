#include "backends/cuda/compile.hpp"

#include <algorithm>

#include "base/file.hpp"
#include "base/parallel.hpp"

namespace marquet::core::cuda {
namespace {

// Repeated layers give kernels that differ only in their buffers.
bool are_alike(const Plan& plan, const Kernel& left, const Kernel& right) {
  const auto kind = [&](int buffer) {
    return std::tuple(plan.buffers[buffer].type, plan.buffers[buffer].role == Buffer::constant,
                      plan.buffers[buffer].narrowed);
  };
  return left.node.domain == right.node.domain && left.node.epilogue == right.node.epilogue &&
         left.node.anchor == right.node.anchor && std::ranges::equal(left.arguments, right.arguments, {}, kind, kind);
}

// The step of `model` for a kernel like it, unless it reads a buffer that was made for `model` alone.
std::optional<Step> carried_over(Step step, const Kernel& model, const Kernel& kernel) {
  for (int& buffer : step.launch.buffers) {
    if (buffer == packed_weights) continue;
    const auto argument = std::ranges::find(model.arguments, buffer);
    if (argument == model.arguments.end()) return {};
    buffer = kernel.arguments[argument - model.arguments.begin()];
  }
  return step;
}

std::vector<Step> choose_steps(Context& context, Plan& plan, const CompileOptions& options) {
  // Most kernels are like a recent one, and a bounded search keeps the cost linear.
  constexpr size_t remembered = 256;
  std::vector<size_t> models;
  Choices choices;
  auto& [lists, model_of] = choices;
  for (const Kernel& kernel : plan.kernels) {
    size_t model = models.size() - std::min(models.size(), remembered);
    while (model < models.size() && !are_alike(plan, plan.kernels[models[model]], kernel)) ++model;
    if (model == models.size()) {
      models.push_back(model_of.size());
      lists.push_back(candidates(plan, kernel, context.hardware()));
    }
    model_of.push_back(model);
  }
  std::vector<size_t> winners;
  for (const auto& list : lists) winners.push_back(Switches::from_environment().candidate % list.size());
  if (options.tune) winners = tune(context, plan, choices, options);
  std::vector<Step> chosen, steps;
  for (size_t model = 0; model < lists.size(); ++model) chosen.push_back(lists[model][winners[model]]());
  for (size_t number = 0; number < plan.kernels.size(); ++number) {
    const size_t model = model_of[number];
    const Kernel& kernel = plan.kernels[number];
    std::optional<Step> step =
        number == models[model] ? chosen[model] : carried_over(chosen[model], plan.kernels[models[model]], kernel);
    steps.push_back(step ? std::move(*step) : candidates(plan, kernel, context.hardware())[winners[model]]());
  }
  return steps;
}

// False if the weights do not fit the step.
bool load_constants(Context& context, const Plan& plan, const Kernel& kernel, const Step& step,
                    const CompileOptions& options, LoadedStep& loaded) {
  const auto upload = [&](const Array& contents) {
    return options.share({contents.data.get(), contents.bytes()}, [&] { return context.upload(contents); });
  };
  loaded.constants.clear();
  loaded.packed_bytes = step.packed_bytes;
  for (const int buffer : step.launch.buffers) {
    if (buffer != packed_weights) {
      const bool is_constant = plan.buffers[buffer].role == Buffer::constant;
      loaded.constants.push_back(is_constant ? upload(plan.buffers[buffer].contents) : nullptr);
    } else if (const std::optional<Array> packed = step.pack(plan, kernel)) {
      loaded.constants.push_back(upload(*packed));
    } else {
      return false;
    }
  }
  return true;
}

}  // namespace

std::vector<Function> load_functions(Context& context, std::span<const gpu::Launch* const> launches,
                                     const DiskCache& cache) {
  std::map<std::string_view, std::vector<size_t>> by_source;
  for (size_t number = 0; number < launches.size(); ++number) by_source[launches[number]->source].push_back(number);
  // The longest first, so that none is left to run alone at the end.
  std::multimap<size_t, std::vector<size_t>, std::greater<>> by_length;
  for (auto& [source, users] : by_source) by_length.emplace(source.size(), std::move(users));
  std::vector<std::vector<size_t>> sets;
  for (auto& entry : by_length) sets.push_back(std::move(entry.second));
  std::vector<Function> functions(launches.size());
  parallel_for(std::ssize(sets), [&](int64_t set) {
    const Function function = context.function(*launches[sets[set][0]], cache);
    for (const size_t user : sets[set]) functions[user] = function;
  });
  return functions;
}

std::vector<LoadedStep> compile_steps(Context& context, Plan& plan, const CompileOptions& options) {
  std::vector<Step> steps = choose_steps(context, plan, options);
  std::vector<LoadedStep> loaded(steps.size());
  std::vector<char> fits(steps.size());
  parallel_for(std::ssize(steps), [&](int64_t number) {
    fits[number] = load_constants(context, plan, plan.kernels[number], steps[number], options, loaded[number]) ? 1 : 0;
  });
  for (size_t number = 0; number < steps.size(); ++number) {
    if (fits[number] == 0) {
      steps[number] = plain_candidates(plan, plan.kernels[number], context.hardware()).front()();
      load_constants(context, plan, plan.kernels[number], steps[number], options, loaded[number]);
    }
    if (options.dump_folder.empty()) continue;
    write_atomically(fmt::format("{}/kernel_{:03}.cu", options.dump_folder, number),
                     whole_source(steps[number].launch));
  }
  std::vector<const gpu::Launch*> launches;
  for (const Step& step : steps) {
    launches.push_back(&step.launch);
    for (const Variant& variant : step.variants) launches.push_back(&variant.launch);
  }
  const std::vector<Function> functions = load_functions(context, launches, options.cache);
  auto function = functions.begin();
  for (size_t number = 0; number < steps.size(); ++number) {
    std::string().swap(steps[number].launch.source);
    loaded[number].launch = std::move(steps[number].launch);
    loaded[number].function = *function++;
    for (Variant& variant : steps[number].variants) {
      std::string().swap(variant.launch.source);
      loaded[number].variants.emplace_back(std::move(variant), *function++);
    }
  }
  return loaded;
}

}  // namespace marquet::core::cuda
