#include "backends/cuda/compiler.hpp"

#include <dlfcn.h>

#include <filesystem>
#include <memory>

#include "base/error.hpp"
#include "base/shared_library.hpp"

namespace marquet::core::cuda {
namespace {

// The few calls that are needed, whose form is the same in NVRTC 12 and 13. Each returns 0 on success.
struct Nvrtc {
  int (*create)(void** program, const char* source, const char* name, int, const char* const*, const char* const*);
  int (*destroy)(void** program);
  int (*compile)(void* program, int count, const char* const* options);
  int (*log_size)(void* program, size_t* size);
  int (*log)(void* program, char* text);
  int (*cubin_size)(void* program, size_t* size);
  int (*cubin)(void* program, char* bytes);
  std::string version;
};

SharedLibrary open_library() {
  try {
    return SharedLibrary({"libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so"});
  } catch (const Error& error) {
    fail("NVIDIA's kernel compiler is missing; `pip install marquet[cuda]` or the CUDA toolkit has it ({})",
         error.what());
  }
}

Nvrtc open_nvrtc() {
  const SharedLibrary library = open_library();
  Nvrtc functions{};
  library.bind(functions.create, "nvrtcCreateProgram");
  library.bind(functions.destroy, "nvrtcDestroyProgram");
  library.bind(functions.compile, "nvrtcCompileProgram");
  library.bind(functions.log_size, "nvrtcGetProgramLogSize");
  library.bind(functions.log, "nvrtcGetProgramLog");
  library.bind(functions.cubin_size, "nvrtcGetCUBINSize");
  library.bind(functions.cubin, "nvrtcGetCUBIN");
  int (*get_version)(int*, int*) = nullptr;
  library.bind(get_version, "nvrtcVersion");
  int major = 0, minor = 0;
  get_version(&major, &minor);
  functions.version = fmt::format("NVRTC {}.{}", major, minor);

  // NVRTC asks for this by name, and that of NVIDIA's 13.0 package for Python does not look in its own folder.
  const std::string builtins = fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
  Dl_info place{};
  dladdr(reinterpret_cast<void*>(get_version), &place);
  const SharedLibrary kept_open({std::filesystem::path(place.dli_fname).replace_filename(builtins), builtins});
  return functions;
}

const Nvrtc& nvrtc() {
  static const Nvrtc functions = open_nvrtc();
  return functions;
}

std::string read(void* program, int (*size_of)(void*, size_t*), int (*contents_of)(void*, char*)) {
  size_t size = 0;
  size_of(program, &size);
  std::string contents(size, '\0');
  contents_of(program, contents.data());
  return contents;
}

}  // namespace

const std::string& compiler_version() { return nvrtc().version; }

std::string compile_to_cubin(const std::string& source, int architecture, const DiskCache& cache) {
  const std::string target = fmt::format("-arch=sm_{}{}", architecture, architecture == 90 ? "a" : "");
  // Leaving out the built-in headers that kernels do not use saves most of the time for a small one.
  const std::vector<const char*> options{target.c_str(), "-std=c++17", "-default-device", "--minimal"};
  const std::string key = fmt::format("{} {}\n{}", compiler_version(), options, source);
  if (std::optional<std::string> known = cache.find(key)) return std::move(*known);

  void* program = nullptr;
  require(nvrtc().create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr) == 0, "NVRTC is out of memory");
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, nvrtc().destroy);
  if (nvrtc().compile(program, static_cast<int>(options.size()), options.data()) != 0) {
    fail("a CUDA kernel does not compile:\n{}", read(program, nvrtc().log_size, nvrtc().log).c_str());
  }
  std::string cubin = read(program, nvrtc().cubin_size, nvrtc().cubin);
  cache.store(key, cubin);
  return cubin;
}

}  // namespace marquet::core::cuda
