#include "backends/gpu/schedules.hpp"

namespace marquet::core::gpu {

// The caller's kernel is called from a generated one, so that back ends launch it like any other.
Launch schedule_custom(KernelSource& source, const Machine& machine) {
  const Node& node = source.kernel().node;
  const Custom& custom = *node.as<Custom>();
  const std::string& code = custom.*machine.dialect.custom_source;
  require(!code.empty(), "the custom kernel {} has no source in {}", custom.function, machine.dialect.language);
  require(custom.threads <= machine.threads, "the custom kernel {} has groups of {} threads, but the most is {}",
          custom.function, custom.threads, machine.threads);

  std::string list;
  for (const auto& arguments : {custom.inputs, custom.outputs}) {
    for (const int argument : arguments)
      list += fmt::format("{}AS_ANY_POINTER(a{})", list.empty() ? "" : ", ", argument);
  }
  for (const Expr size : custom.sizes) list += fmt::format(", (i64)({})", source.text(size));
  source.line("AWAIT_INPUTS();");
  source.line("{}({});", custom.function, list);
  Launch launch = source.finish(product(node.domain), custom.threads, "custom");
  launch.source = fmt::format(fmt::runtime(machine.dialect.custom_frame), code) + launch.source;
  return launch;
}

}  // namespace marquet::core::gpu
