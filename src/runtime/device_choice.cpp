#include "runtime/device_choice.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "base/log.hpp"
#include "runtime/fork_guard.hpp"

namespace marquet::core {
namespace {

struct Backend {
  std::string_view name;
  std::vector<DeviceEntry> (*list)();
};

// Listing starts the driver. A child of a fork repeats what its parent found, as unusable.
template <std::vector<DeviceEntry> (*list)()>
std::vector<DeviceEntry> through_driver() {
  static std::mutex mutex;
  static std::vector<DeviceEntry> found;
  const std::lock_guard lock(mutex);
  if (driver_problem().empty()) found = list();
  for (DeviceEntry& entry : found) {
    if (entry.problem.empty()) entry.problem = driver_problem();
    if (entry.problem.empty()) note_driver_started();
  }
  return found;
}

constexpr std::array<Backend, 4> backends = {{{"cuda", through_driver<cuda_devices>},
                                              {"opencl", through_driver<opencl_devices>},
                                              {"cpu", cpu_devices},
                                              {"reference", reference_devices}}};

OpenDevice open(const DeviceEntry& entry) {
  require(entry.problem.empty(), "{}", entry.problem);
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<Device>> opened;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Device> device = opened[entry.name].lock();
  if (!device) opened[entry.name] = device = entry.open();
  return {device, entry.is_gpu};
}

const Backend& backend_of(std::string_view name) {
  const std::string_view kind = name.substr(0, name.find(':'));
  const auto* found = std::ranges::find(backends, kind, &Backend::name);
  require(found != backends.end(),
          "unknown device \"{}\": use auto, cpu, cuda[:N], opencl[:N], reference, or a list such as opencl,cpu", name);
  return *found;
}

// The entry that a name such as "opencl" or "cuda:1" stands for. If there is none, its problem says so.
DeviceEntry find_device(std::string_view name) {
  const Backend& backend = backend_of(name);
  std::vector<DeviceEntry> entries = backend.list();
  std::vector<std::string> usable;
  for (const DeviceEntry& entry : entries) {
    if (entry.problem.empty()) usable.push_back(entry.name);
  }
  // An entry without a number tells why the whole back end is unusable, and so answers for every number.
  std::erase_if(entries, [&](const DeviceEntry& entry) {
    const bool covers_all = entry.name == backend.name && !entry.problem.empty();
    return name != backend.name && entry.name != name && !covers_all;
  });
  if (entries.empty()) {
    return {.problem = usable.empty() ? fmt::format("no {} driver or device was found; \"cpu\" works", backend.name)
                                      : fmt::format("the {} devices are {}", backend.name, usable)};
  }
  return *std::ranges::min_element(
      entries, {}, [](const DeviceEntry& entry) { return std::pair(!entry.problem.empty(), !entry.is_gpu); });
}

// The first usable GPU if there is one, then the CPU for whatever the GPU cannot run.
std::vector<OpenDevice> open_best() {
  const OpenDevice cpu = open(find_device("cpu"));
  for (const auto list : {through_driver<cuda_devices>, through_driver<opencl_devices>}) {
    for (const DeviceEntry& entry : list()) {
      if (!entry.is_gpu) continue;
      try {
        return {open(entry), cpu};
      } catch (const Error& error) {
        warn(fmt::format("not using {} ({}): {}", entry.name, entry.description, error.what()));
      }
    }
  }
  return {cpu};
}

}  // namespace

std::vector<DeviceEntry> all_devices() {
  const ForkGuard guard;
  std::vector<DeviceEntry> entries;
  for (const Backend& backend : backends) std::ranges::move(backend.list(), std::back_inserter(entries));
  return entries;
}

std::vector<OpenDevice> open_devices(std::string_view choice) {
  const ForkGuard guard;
  if (choice == "auto") return open_best();
  std::vector<OpenDevice> devices;
  std::string problems;
  for (size_t first = 0; first <= choice.size();) {
    const std::string_view name = choice.substr(first, choice.find(',', first) - first);
    first += name.size() + 1;
    const DeviceEntry entry = find_device(name);
    if (entry.problem.empty()) {
      devices.push_back(open(entry));
    } else {
      problems +=
          fmt::format("{}device \"{}\" is not available: {}", problems.empty() ? "" : "; ", name, entry.problem);
    }
  }
  require(!devices.empty(), "{}", problems);
  if (!problems.empty()) warn(problems);
  return devices;
}

}  // namespace marquet::core
