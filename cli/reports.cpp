// The commands that present a program's report: inspect and bench.

#include <embedded/page.hpp>
#include <nlohmann/json.hpp>

#include "inputs.hpp"
#include "terminal.hpp"
#include "timing.hpp"

namespace marquet::cli {
namespace {

using Json = nlohmann::ordered_json;

// A string without its quotes, or a list's items with commas between them.
std::string text_of(const Json& json) {
  if (!json.is_array()) return json.is_string() ? json.get<std::string>() : json.is_null() ? "?" : json.dump();
  std::string text;
  for (const Json& item : json) text += (text.empty() ? "" : ", ") + text_of(item);
  return text;
}

std::string size_of(const Json& bytes) {
  const auto count = bytes.get<double>();
  return count < 1e4   ? fmt::format("{} B", count)
         : count < 1e7 ? fmt::format("{:.0f} kB", count / 1e3)
                       : fmt::format("{:.1f} MB", count / 1e6);
}

void print_totals(const Json& report) {
  print_line(fmt::format("{} on {} ({}), precision {}", text_of(report["model"]), text_of(report["device"]),
                         text_of(report["device_description"]), text_of(report["precision"])));
  print_line(fmt::format("{} launches, {} copied, {} of arena, {} of weights, compiled in {:.2f} s",
                         text_of(report["launches"]), size_of(report["copied_bytes"]), size_of(report["arena_bytes"]),
                         size_of(report["weight_bytes"]), report["compile_s"].get<double>()));
}

std::vector<std::string> kernel_row(std::vector<std::string> row, const Json& kernel) {
  const std::string reason = text_of(kernel["copy_reason"]);
  row.push_back(text_of(kernel["kind"]));
  row.push_back("[" + text_of(kernel["shape"]) + "]");
  row.push_back(text_of(kernel["schedule"]));
  row.push_back(text_of(kernel["nodes"]) + (reason.empty() ? "" : "; copies, because " + reason));
  return row;
}

void print_report(const Json& report) {
  print_totals(report);
  Table ports = {{}};
  for (const std::string role : {"input", "output"}) {
    for (const Json& port : report[role + "s"]) {
      const std::string shape = port["shape"].is_null() ? "of any shape" : "[" + text_of(port["shape"]) + "]";
      ports.push_back({role, text_of(port["name"]),
                       (port["is_sequence"] ? "sequence of " : "") + text_of(port["dtype"]), shape,
                       port["format"] == "plain" ? "" : text_of(port["format"]),
                       port["has_default"] || port["is_optional"] ? "optional" : ""});
    }
  }
  print_table(ports);
  for (const Json& segment : report["segments"]) {
    const std::string reason = text_of(segment["reason"]);
    print_line(fmt::format("\nOn {}{}:", text_of(segment["device"]), reason.empty() ? "" : ", because " + reason));
    Table kernels = {{"kernel", "kind", "shape", "schedule", "nodes"}};
    for (const Json& kernel : segment["kernels"])
      kernels.push_back(kernel_row({std::to_string(kernels.size() - 1)}, kernel));
    print_table(kernels);
    Table values = {{}, {"value", "shape", "buffer", "element at"}};
    for (const Json& value : segment["values"]) {
      values.push_back({text_of(value["name"]), "[" + text_of(value["shape"]) + "]",
                        (value["is_view"] ? "view of " : "") + text_of(value["buffer"]), text_of(value["layout"])});
    }
    print_table(values);
  }
  if (!report["host_nodes"].empty()) print_line("\nOn the host: " + text_of(report["host_nodes"]));
}

void print_profile(const Json& trace) {
  double total = 0;
  for (const Json& event : trace["traceEvents"]) total += event["dur"].get<double>();
  Table rows = {{}, {"       us", " share", "  GFLOP/s", "kind", "shape", "schedule", "nodes"}};
  for (const Json& event : trace["traceEvents"]) {
    const auto microseconds = event["dur"].get<double>();
    const auto operations = event["args"]["operations"].get<double>();
    rows.push_back(
        kernel_row({fmt::format("{:9.1f}", microseconds), fmt::format("{:5.1f}%", 100 * microseconds / total),
                    operations > 0 ? fmt::format("{:9.1f}", operations / microseconds / 1e3) : ""},
                   event["args"]));
  }
  print_table(rows);
}

// The quickest of a few profiles, since the first finds the caches cold.
Json profile_of(const Program& program, const NamedMemory& inputs) {
  Json best;
  const auto end_of = [](const Json& trace) {
    const Json& events = trace["traceEvents"];
    return events.empty() ? 0 : events.back()["ts"].get<double>() + events.back()["dur"].get<double>();
  };
  for (int attempt = 0; attempt < 3; ++attempt) {
    Json trace = Json::parse(program.profile(inputs));
    if (best.is_null() || end_of(trace) < end_of(best)) best = std::move(trace);
  }
  return best;
}

std::string page_for(const Json& data) {
  // Written as an escape, "<" cannot end the script element that holds the data.
  std::string text;
  for (const char letter : data.dump()) letter == '<' ? text += "\\u003c" : text += letter;
  std::string page(core::embedded::page_html);
  const auto fill = [&](std::string_view slot, std::string_view with) {
    page.replace(page.find(slot), slot.size(), with);
  };
  fill("{{script}}", core::embedded::page_js);
  fill("{{data}}", text);
  return page;
}

}  // namespace

int inspect(const Arguments& arguments) {
  if (const std::vector<std::string> unsupported = unsupported_operators(arguments.model); !unsupported.empty()) {
    const Json report = {{"model", arguments.model}, {"unsupported", unsupported}};
    print_line(arguments.json ? report.dump(2, ' ', false, Json::error_handler_t::replace) : "Unsupported:");
    for (size_t n = 0; n < unsupported.size() && !arguments.json; ++n) print_line("  " + unsupported[n]);
    fail("{}: cannot run: {}", arguments.model, unsupported.front());
  }
  const Engine engine(arguments.device);
  const Program program = engine.load(arguments.model, arguments.options);
  Json trace;
  if (!arguments.html.empty()) {
    Progress::begin("timing kernels");
    trace = profile_of(program, read_or_invent_inputs(program, arguments));
  } else if (!arguments.inputs.empty()) {
    program.run(read_or_invent_inputs(program, arguments)).event().wait();
  } else if (Json::parse(program.report())["segments"].empty()) {
    // Kernels depend on the free extents, so a run has to choose them. The ports are worth showing even if it fails.
    try {
      program.run(read_or_invent_inputs(program, arguments)).event().wait();
    } catch (const Error& error) {
      print_error(fmt::format("warning: no kernels to show without -i or --shape: {}", error.what()));
    }
  }
  const Json report = Json::parse(program.report());
  if (!arguments.html.empty()) {
    Progress::begin("measuring the device");
    const Rates rates = measure_rates(engine, arguments.options);
    const Json limits = {{"operations", rates.operations}, {"bytes", rates.bytes}};
    replace_file(arguments.html, page_for({{"report", report}, {"trace", trace}, {"limits", limits}}));
  } else if (arguments.json) {
    print_line(report.dump(2));
  } else {
    print_report(report);
  }
  return 0;
}

int bench(const Arguments& arguments) {
  const Engine engine(arguments.device);
  const Program program = engine.load(arguments.model, arguments.options);
  const NamedMemory inputs = read_or_invent_inputs(program, arguments);
  Progress::begin("timing");
  const std::vector<double> times = time_runs(engine, program, inputs, arguments.seconds);
  const double median = times[times.size() / 2];
  const double slow = times[times.size() * 99 / 100];

  Json report = Json::parse(program.report());
  const Json trace = arguments.profile || !arguments.trace.empty() ? profile_of(program, inputs) : Json();
  if (!arguments.trace.empty()) replace_file(arguments.trace, trace.dump());
  if (arguments.json) {
    report["median_ms"] = median;
    report["p99_ms"] = slow;
    report["runs"] = times.size();
    if (arguments.profile) report["profile"] = trace["traceEvents"];
    print_line(report.dump(2));
    return 0;
  }
  print_totals(report);
  for (const auto& [name, memory] : inputs) {
    if (!memory.is_sequence()) print_line(fmt::format("input {}: {}", name, to_string(memory.layout())));
  }
  print_line(fmt::format("median {:.4g} ms, 99th percentile {:.4g} ms, over {} runs", median, slow, times.size()));
  if (arguments.profile) print_profile(trace);
  return 0;
}

}  // namespace marquet::cli
