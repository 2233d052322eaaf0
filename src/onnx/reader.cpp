#include "onnx/reader.hpp"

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

Model read_source(Source source, const std::optional<std::filesystem::path>& path, const std::string& label) {
  refuse_other_formats(source.bytes);
  std::optional<Source> weights;
  if (is_package(source.bytes)) {
    const Package package = open_package(source);
    source.bytes = package.model;
    weights = Source{package.weights, source.file};
  }
  const wire::Message message(source.bytes);
  TensorReader tensors(source, path, weights);
  Model model{.label = label, .graph = read_main_graph(message, tensors)};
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
