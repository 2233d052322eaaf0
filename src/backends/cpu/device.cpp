#include "backends/backends.hpp"
#include "backends/cpu/executable.hpp"

namespace marquet::core {
namespace {

class CpuDevice final : public Device {
 public:
  std::string name() const override { return "cpu"; }
  std::string description() const override { return fmt::format("{} ({})", machine_->name, machine_->level); }

  Target target() const override {
    return {.largest_head = 512,
            .prologue_arithmetic = 8,
            .gathers_rows = true,
            .product_lanes = machine_->kernels.lanes,
            .parallel_points = 512};
  }

  std::unique_ptr<Executable> compile(Plan& plan, const CompileOptions& options) override {
    return cpu::make_executable(plan, machine_, options);
  }

 private:
  std::shared_ptr<const cpu::Machine> machine_ = std::make_shared<cpu::Machine>(cpu::Machine::detect());
};

}  // namespace

std::vector<DeviceEntry> cpu_devices() {
  try {
    const auto device = std::make_shared<CpuDevice>();
    return {{.name = device->name(), .description = device->description(), .open = [device] { return device; }}};
  } catch (const Error& error) {
    return {{.name = "cpu", .problem = error.what()}};
  }
}

}  // namespace marquet::core
