#include <unistd.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstring>

#include "commands.hpp"
#include "terminal.hpp"

namespace marquet::cli {
namespace {

constexpr int bad_input = 1;
constexpr int bad_usage = 2;

void add_shape(Options& options, const std::string& text) {
  const auto refuse = [&] { return CLI::ValidationError("--shape", "expected NAME=8x128, but found " + text); };
  const size_t equals = text.rfind('=');
  if (equals == std::string::npos) throw refuse();
  std::vector<int64_t> shape;
  for (const std::string& part : CLI::detail::split(text.substr(equals + 1), 'x')) {
    const char* end = part.data() + part.size();
    const auto [stop, error] = std::from_chars(part.data(), end, shape.emplace_back());
    if (stop != end || error != std::errc() || shape.back() < 0) throw refuse();
  }
  options.shapes[text.substr(0, equals)] = shape;
}

void add_model_options(CLI::App& command, Arguments& arguments) {
  Options& options = arguments.options;
  command.add_option("MODEL", arguments.model, "An ONNX or .marquet file")->required();
  command.add_option("--device", arguments.device, "auto, cpu, cuda[:N], opencl[:N], reference, or a list: opencl,cpu");
  command
      .add_option_function<std::string>(
          "--precision", [&](const std::string& name) { options.precision = precision_from_name(name); },
          "The default is the model's own types")
      ->check(CLI::IsMember({"model", "fp16", "bf16"}));
  command.add_option("--threads", options.threads, "The default is all usable cores")->check(CLI::Range(1, 4096));
  command.add_flag("--tune", options.tune, "Time candidate kernels, and keep the winners in the cache");
  command.add_flag("!--no-optimize", options.optimize, "No fusion and no sub-tensors");
  command.add_option("--shape", "Fix the shape of an input")
      ->type_name("NAME=8x128")
      ->take_all()
      ->each([&](const std::string& text) { add_shape(options, text); });
  command.add_option("--memory-limit", options.memory_limit, "Refuse a model that needs more")
      ->transform(CLI::AsSizeValue(false))
      ->type_name("SIZE");
  command.add_option("--skip-pass", options.skipped_passes, "Leave out a pass")->allow_extra_args(false);
  command.add_option("--dump", options.dump_folder, "A folder for the graph after each pass, and for kernel sources");
}

void add_input_options(CLI::App& command, Arguments& arguments) {
  command.add_option("-i,--input", arguments.inputs, "A .npy, .npz or .pb file, or a JPEG or PNG picture")
      ->type_name("[NAME=]FILE")
      ->allow_extra_args(false);
  ImageOptions& image = arguments.image;
  CLI::App& pictures = *command.add_option_group("Pictures");
  pictures.add_option("--resize", image.resize, "Scale the shorter side to this, then cut out the middle")
      ->check(CLI::Range(1, 16384));
  pictures.add_option("--mean", image.mean, "Subtracted from pixels in 0 to 1: one value, or R,G,B")
      ->delimiter(',')
      ->allow_extra_args(false);
  pictures.add_option("--std", image.deviation, "Then divides them: one value, or R,G,B")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::PositiveNumber);
  pictures.add_flag("--bgr", image.bgr, "The model takes blue first");
}

// Hands the process over to the part of the Python package that implements a command.
int run_in_python(std::span<char*> words) {
  const char* chosen = std::getenv("MARQUET_PYTHON");
  const std::string python = chosen != nullptr ? chosen : "python3";
  // marquet.quantize is the function of that name.
  const std::string name = words.front();
  const std::string module = "marquet." + (name == "quantize" ? "quantize_command" : name);
  std::vector<const char*> command = {python.c_str(), "-P", "-m", module.c_str()};
  command.insert(command.end(), words.begin() + 1, words.end());
  command.push_back(nullptr);
  execvp(command.front(), const_cast<char* const*>(command.data()));
  fail("{} needs Python with the marquet package, but {} did not start: {}", words.front(), python, strerror(errno));
}

int dispatch(std::span<char*> words) {
  CLI::App app("Runs neural networks on CPUs and GPUs.", "marquet");
  app.set_version_flag("--version", fmt::format("marquet {}", version()));
  app.require_subcommand(1);
  Arguments arguments;
  int (*chosen)(const Arguments&) = nullptr;
  const auto add = [&](const char* name, const char* purpose, int (*function)(const Arguments&)) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, purpose)->callback([&chosen, function] { chosen = function; });
    if (function != list_devices) add_model_options(command, arguments);
    if (function != list_devices) add_input_options(command, arguments);
    return command;
  };

  CLI::App& running = add("run", "Run a model once", run);
  running.add_option("-o,--output", arguments.output, "Write the outputs to a .npz file, or the only one to a .npy");
  running.add_option("--top", arguments.top, "Print the highest scores of each output")->check(CLI::PositiveNumber);
  running.add_option("--labels", arguments.labels, "A text file with one class name a line, for --top");
  running.add_option("--timeout", arguments.timeout, "Give up after so many seconds")->check(CLI::PositiveNumber);

  CLI::App& timing = add("bench", "Time a model, on random inputs unless they are given", bench);
  timing.add_flag("--json", arguments.json, "Print the report as JSON");
  timing.add_option("--seconds", arguments.seconds, "How long to measure")->check(CLI::NonNegativeNumber);
  timing.add_flag("--profile", arguments.profile, "Also time each kernel");
  timing.add_option("--trace", arguments.trace, "Write each kernel's time to a file that Perfetto opens");

  add("verify", "Compare with the reference, and name the first node that differs", verify)
      .add_option("--tolerance", arguments.tolerance, "The largest relative L2 error that passes")
      ->check(CLI::PositiveNumber);

  CLI::App& inspecting = add("inspect", "Show inputs, outputs, kernels, layouts and memory", inspect);
  CLI::Option* json = inspecting.add_flag("--json", arguments.json, "Print the report as JSON");
  inspecting.add_option("--html", arguments.html, "Write a page that shows the graph as it runs")->excludes(json);

  add("compile", "Write a .marquet file, which starts without compiling", compile)
      .add_option("-o,--output", arguments.output, "The file to write")
      ->required();
  add("devices", "List the devices, and say why any of them cannot be used", list_devices);

  for (const CLI::App* command : {app.add_subcommand("quantize", "Write an int8 or fp8 model, calibrated on your data"),
                                  app.add_subcommand("serve", "Serve a model over HTTP, on Ray")}) {
    if (words.size() > 1 && command->get_name() == words[1]) return run_in_python(words.subspan(1));
  }

  try {
    app.parse(static_cast<int>(words.size()), words.data());
  } catch (const CLI::ParseError& error) {
    if (app.get_subcommands().empty()) app.failure_message(CLI::FailureMessage::help);  // It lists the commands.
    return app.exit(error) == 0 ? 0 : bad_usage;
  }
  const Progress progress;
  const int status = chosen(arguments);
  if (std::fflush(stdout) != 0) fail("cannot write to standard output: {}", strerror(errno));
  return status;
}

}  // namespace
}  // namespace marquet::cli

int main(int count, char** words) {
  using marquet::cli::print_error;
  try {
    return marquet::cli::dispatch({words, static_cast<size_t>(count)});
  } catch (const std::bad_alloc&) {
    print_error("out of memory");
  } catch (const std::exception& error) {
    print_error(error.what());
  }
  return marquet::cli::bad_input;
}
