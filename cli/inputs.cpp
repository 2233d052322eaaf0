#include "inputs.hpp"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <random>

#include "image.hpp"
#include "npy.hpp"

namespace marquet::cli {
namespace {

bool is_required(const Port& port) { return !port.has_default && !port.is_optional; }

// Splits "NAME=FILE". Either part may hold "=" itself, so the model's names decide where.
std::pair<const Port*, std::string> split_argument(const Program& program, const std::string& argument) {
  const Port* named = nullptr;
  for (const Port& port : program.inputs()) {
    const bool is_longest = named == nullptr || port.name.size() > named->name.size();
    if (is_longest && argument.starts_with(port.name + "=")) named = &port;
  }
  const size_t equals = argument.find('=');
  std::error_code ignored;
  if (named == nullptr && equals != std::string::npos && !std::filesystem::exists(argument, ignored)) {
    named = &program.input(argument.substr(0, equals));
  }
  return {named, named != nullptr ? argument.substr(named->name.size() + 1) : argument};
}

const Port& only_input(const Program& program) {
  const std::vector<Port>& ports = program.inputs();
  if (ports.size() == 1) return ports.front();
  if (std::ranges::count_if(ports, is_required) == 1) return *std::ranges::find_if(ports, is_required);
  std::string names;
  for (const Port& port : ports) {
    if (is_required(port)) names += fmt::format("{}\"{}\"", names.empty() ? "" : ", ", port.name);
  }
  fail("say which input this is, as NAME=FILE; the model's inputs are [{}]", names);
}

NamedMemory parse_archive(const Program& program, std::string_view contents, const Port* named) {
  Members members = parse_npz(contents);
  if (named != nullptr && !named->is_sequence) {
    if (members.size() != 1 && !members.contains(named->name)) fail("it has no array \"{}\"", named->name);
    const std::string& member = members.size() == 1 ? members.begin()->second : members.at(named->name);
    return {{named->name, parse_npy(member, named->layout.type)}};
  }
  NamedMemory inputs;
  for (const Port& port : program.inputs()) {
    std::vector<Memory> items;
    while (port.is_sequence && members.contains(item_name(port.name, items.size()))) {
      items.push_back(parse_npy(members.extract(item_name(port.name, items.size())).mapped(), port.layout.type));
    }
    if (!items.empty() || &port == named) inputs[port.name] = Memory::sequence(items);
  }
  for (const auto& [name, member] : members) inputs[name] = parse_npy(member, program.input(name).layout.type);
  return inputs;
}

NamedMemory read_argument(const Program& program, const std::string& argument, const ImageOptions& image) {
  const auto [named, path] = split_argument(program, argument);
  const bool is_proto = path.ends_with(".pb");
  const Memory proto = is_proto ? read_tensor_proto(path) : Memory();
  const std::string contents = is_proto ? "" : read_file(path);
  try {
    if (contents.starts_with(npz_magic)) return parse_archive(program, contents, named);
    const Port& port = named != nullptr ? *named : only_input(program);
    if (is_proto) return {{port.name, proto}};
    if (is_image(contents)) return {{port.name, parse_image(contents, port, image)}};
    if (contents.empty()) fail("the file is empty");
    if (!contents.starts_with(npy_magic)) fail("it is not a .npy, .npz, .pb, JPEG or PNG file");
    return {{port.name, parse_npy(contents, port.layout.type)}};
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

Memory random_memory(const Layout& layout, std::mt19937& generator) {
  std::vector<double> values(Layout{layout.type, layout.shape}.buffer_elements());
  const bool is_float = type_name(layout.type).find("float") != std::string_view::npos;
  // Integers wider than a byte are usually indices or masks, for which 0 and 1 are valid.
  std::uniform_int_distribution<int> integer(0, layout.type == u8 || layout.type == i8 ? 127 : 1);
  std::normal_distribution<double> real;
  for (double& value : values) value = is_float ? real(generator) : integer(generator);
  return memory_of(layout, values);
}

}  // namespace

std::string read_file(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  std::string contents;
  std::vector<char> chunk(1 << 16);
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    contents.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
  }
  if (!file || std::ferror(file.get()) != 0) fail("{}: cannot read it: {}", path, std::strerror(errno));
  return contents;
}

std::string item_name(std::string_view sequence, size_t number) { return fmt::format("{}.{}", sequence, number); }

NamedMemory read_inputs(const Program& program, const Arguments& arguments) {
  NamedMemory inputs;
  for (const std::string& argument : arguments.inputs) {
    for (const auto& [name, memory] : read_argument(program, argument, arguments.image)) {
      if (!inputs.emplace(name, memory).second) fail("input \"{}\" is given twice", name);
    }
  }
  return inputs;
}

NamedMemory read_or_invent_inputs(const Program& program, const Arguments& arguments) {
  NamedMemory inputs = read_inputs(program, arguments);
  std::map<std::string, int64_t> symbols;
  for (const Port& port : program.inputs()) {
    const bool is_given = inputs.contains(port.name) && !port.is_sequence;
    const std::vector<int64_t>& shape = is_given ? inputs[port.name].layout().shape : port.layout.shape;
    for (size_t axis = 0; axis < std::min(shape.size(), port.symbols.size()); ++axis) {
      if (shape[axis] >= 0 && !port.symbols[axis].empty()) symbols.emplace(port.symbols[axis], shape[axis]);
    }
  }
  std::mt19937 generator;
  for (const Port& port : program.inputs()) {
    if (!is_required(port) || inputs.contains(port.name)) continue;
    if (!port.has_shape) fail("input \"{0}\" has no known shape; give -i {0}=FILE or --shape {0}=8x128", port.name);
    Layout layout = port.layout;
    for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
      if (layout.shape[axis] < 0) layout.shape[axis] = symbols.emplace(port.symbols[axis], 1).first->second;
    }
    const Memory memory = random_memory(layout, generator);
    inputs[port.name] = port.is_sequence ? Memory::sequence({memory}) : memory;
  }
  return inputs;
}

}  // namespace marquet::cli
