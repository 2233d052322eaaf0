#include "onnx/reader.hpp"

#include "base/carried_entries.hpp"
#include "base/context.hpp"
#include "onnx/graph_reader.hpp"
#include "onnx/package.hpp"

namespace marquet::core::onnx {
namespace {

void refuse_other_formats(std::string_view bytes) {
  require(!bytes.empty(), "the file is empty");
  refuse_placeholder(bytes);
  require(!bytes.starts_with("PK\3\4"),
          "it is a zip archive, such as a PyTorch checkpoint; export the model with torch.onnx.export");
}

std::map<std::string, std::string> read_header(const wire::Message& model) {
  enum : uint8_t { domain = 4, model_version = 5, description = 6, graph_description = 10 };
  const wire::Message graph = model.message(wire::model::graph);
  std::map<std::string, std::string> entries;
  const auto add = [&](const char* name, std::string value) {
    if (!value.empty()) entries[std::string(header_prefix) + name] = std::move(value);
  };
  add("producer_name", model.text(wire::model::producer_name));
  add("domain", model.text(domain));
  add("model_version", model.has(model_version) ? std::to_string(model.integer(model_version)) : "");
  add("description", model.text(description));
  add("graph_name", graph.text(wire::graph::name));
  add("graph_description", graph.text(graph_description));
  return entries;
}

Model read_source(Source source, const std::optional<std::filesystem::path>& path, const std::string& label) {
  refuse_other_formats(source.bytes);
  std::optional<Source> weights;
  std::shared_ptr<CarriedEntries> compiled;
  if (is_package(source.bytes)) {
    const Package package = open_package(source);
    source.bytes = package.model;
    weights = Source{package.weights, source.file};
    // Kernels are code, which nobody expects a file of another name to bring.
    if (path && path->extension() == ".marquet") compiled = std::make_shared<CarriedEntries>(package.compiled);
  }
  const wire::Message message(source.bytes);
  TensorReader tensors(source, path, weights);
  Model model{.label = label,
              .graph = read_main_graph(message, tensors),
              .metadata = read_header(message),
              .compiled = compiled};
  for (const std::string_view entry : message.all(wire::model::metadata)) {
    model.metadata[wire::Message(entry).text(wire::entry::key)] = wire::Message(entry).text(wire::entry::value);
  }
  return model;
}

}  // namespace

Model read_model(const std::filesystem::path& path) {
  return with_context(path.string(), [&] {
    const MappedFile file(path);
    return read_source({file.bytes(), &file}, path, path.string());
  });
}

Model read_model(std::shared_ptr<const std::byte> bytes, size_t size, std::string label) {
  return with_context(label, [&] {
    return read_source({{reinterpret_cast<const char*>(bytes.get()), size}}, {}, label);
  });
}

Array read_tensor(const std::filesystem::path& path) {
  return with_context(path.string(), [&] {
    const MappedFile file(path);
    refuse_other_formats(file.bytes());
    return TensorReader({file.bytes(), &file}, path).dense(wire::Message(file.bytes()));
  });
}

}  // namespace marquet::core::onnx
