// The commands that need no report: run, verify, compile and devices.

#include "commands.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>

#include "inputs.hpp"
#include "npy.hpp"
#include "terminal.hpp"

namespace marquet::cli {
namespace {

using Tensors = std::vector<std::pair<std::string, Memory>>;

// In the model's order, with sequences spread out and empty optionals left out.
Tensors tensors_of(const Program& program, const Result& result) {
  Tensors tensors;
  for (const Port& port : program.outputs()) {
    const Memory& memory = result[port.name];
    if (memory && !memory.is_sequence()) tensors.emplace_back(port.name, memory);
    for (size_t n = 0; memory.is_sequence() && n < memory.items().size(); ++n) {
      tensors.emplace_back(item_name(port.name, n), memory.items()[n]);
    }
  }
  return tensors;
}

void write_outputs(const std::string& path, const Tensors& tensors) {
  if (path.ends_with(".npy")) {
    if (tensors.size() != 1) fail("{}: a .npy file holds one output, but there are {}; use .npz", path, tensors.size());
    replace_file(path, to_npy(tensors.front().second));
    return;
  }
  Members members;
  for (const auto& [name, memory] : tensors) {
    const auto [member, is_new] = members.emplace(name, to_npy(memory));
    if (!is_new && member->second != to_npy(memory)) fail("{}: two outputs would be named \"{}\"", path, name);
  }
  replace_file(path, to_npz(members));
}

std::string summary_of(const Memory& memory) {
  std::vector<double> values = values_of(memory);
  if (values.empty()) return "empty";
  constexpr size_t shown = 6;
  std::string text;
  for (size_t n = 0; n < std::min(shown, values.size()); ++n) text += fmt::format("{:.6g} ", values[n]);
  if (values.size() <= shown) return text;
  const size_t undefined = std::erase_if(values, [](double value) { return std::isnan(value); });
  text += "...";
  if (!values.empty()) {
    const auto [least, most] = std::ranges::minmax(values);
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
    text += fmt::format("  min {:.6g}, mean {:.6g}, max {:.6g}", least, mean, most);
  }
  return undefined > 0 ? fmt::format("{}  {} NaN", text, undefined) : text;
}

std::vector<std::string> read_labels(const std::string& path) {
  std::vector<std::string> labels;
  std::string text = path.empty() ? "" : read_file(path);
  std::erase(text, '\r');
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  std::istringstream lines(text.starts_with(byte_order_mark) ? text.substr(byte_order_mark.size()) : text);
  for (std::string line; std::getline(lines, line);) labels.push_back(line);
  while (!labels.empty() && labels.back().empty()) labels.pop_back();
  return labels;
}

// The highest scores along the last axis that is longer than 1, for each position on the others.
void print_top(const std::string& name, const Memory& memory, size_t count, const std::vector<std::string>& labels) {
  size_t classes = 1;
  for (const int64_t extent : memory.layout().shape) classes = extent > 1 ? extent : classes;
  if (!labels.empty() && labels.size() != classes) {
    fail("output \"{}\" has {} classes, but there are {} labels", name, classes, labels.size());
  }
  const std::vector<double> scores = values_of(memory);
  for (size_t first = 0; first < scores.size(); first += classes) {
    std::vector<size_t> order(classes);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t n) { return std::fmax(scores[first + n], -INFINITY); });
    Table rows;
    for (const size_t n : std::span(order).first(std::min(count, classes))) {
      rows.push_back(
          {"", std::to_string(n), fmt::format("{:.4f}", scores[first + n]), labels.empty() ? "" : labels[n]});
    }
    print_line(scores.size() == classes ? name : fmt::format("{}[{}]", name, first / classes));
    print_table(rows);
  }
}

}  // namespace

int run(const Arguments& arguments) {
  const Program program = Engine(arguments.device).load(arguments.model, arguments.options);
  const NamedMemory inputs = read_inputs(program, arguments);
  const std::vector<std::string> labels = read_labels(arguments.labels);
  Progress::begin("running");
  const Tensors tensors = tensors_of(program, program.run(inputs, {.control = {.timeout_seconds = arguments.timeout}}));

  constexpr int default_top = 5;
  if (arguments.top > 0 || !labels.empty()) {
    for (const auto& [name, memory] : tensors) {
      print_top(name, memory, arguments.top > 0 ? arguments.top : default_top, labels);
    }
  } else if (arguments.output.empty()) {
    Table rows;
    for (const auto& [name, memory] : tensors) rows.push_back({name, to_string(memory.layout()), summary_of(memory)});
    print_table(rows);
  }
  if (!arguments.output.empty()) write_outputs(arguments.output, tensors);
  return 0;
}

int verify(const Arguments& arguments) {
  const Engine engine(arguments.device);
  const NamedMemory inputs = read_or_invent_inputs(engine.load(arguments.model, arguments.options), arguments);
  const Verification result = marquet::verify(engine, arguments.model, inputs, arguments.options, arguments.tolerance);
  Table rows;
  for (const auto& [name, error] : result.outputs) rows.push_back({name, fmt::format("relative error {:.2g}", error)});
  print_table(rows);
  const std::string device = engine.devices().front().name;
  if (result.passed) {
    print_line(fmt::format("{} agrees with the reference to within {:g}", device, result.tolerance));
    return 0;
  }
  print_line(fmt::format("{} parts from the reference at node \"{}\" ({}), with a tolerance of {:g}: {}", device,
                         result.node, result.op_type, result.tolerance, result.finding));
  return 1;
}

int compile(const Arguments& arguments) {
  Engine(arguments.device).package(arguments.model, arguments.output, arguments.options, [&](const Program& program) {
    if (!arguments.inputs.empty()) program.run(read_inputs(program, arguments)).outputs();
  });
  return 0;
}

int list_devices(const Arguments& /*arguments*/) {
  Table rows;
  for (const DeviceInfo& device : devices()) {
    rows.push_back(
        {device.name, device.description + (device.problem.empty() ? "" : " (unusable: " + device.problem + ")")});
  }
  print_table(rows);
  return 0;
}

}  // namespace marquet::cli
