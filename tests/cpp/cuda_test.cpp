// What can be checked of the CUDA back end without a GPU.

#include <gtest/gtest.h>

#include <cstring>
#include <random>

#include "backends/cuda/compiler.hpp"
#include "backends/cuda/product.hpp"
#include "ops/linear.hpp"
#include "ops/views.hpp"

namespace marquet::core::cuda {
namespace {

const Hardware turing{75, 40, int64_t{64} * 1024}, ampere{80, 108, int64_t{163} * 1024}, hopper{};

Tensor zeros(GraphBuilder& builder, Type type, Integers shape) {
  const Array array = Array::allocate(type, std::move(shape));
  std::memset(array.data.get(), 0, array.bytes());
  return builder.constant(array);
}

// A convolution, a deep product with a free number of rows, a large product of bytes, and attention.
Plan sample_plan(const Hardware& hardware, Type precision) {
  GraphBuilder builder;
  builder.output(convolution(builder.input(f32, {2, 24, 30, 30}), zeros(builder, f32, {40, 24, 3, 3}),
                             {.before = {1, 1}, .after = {1, 1}}));
  builder.output(matmul(builder.input(f32, {builder.sizes().add_symbol(50), 2048}), zeros(builder, f32, {2048, 64})));
  builder.output(matmul(builder.input(u8, {40000, 1024}), zeros(builder, i8, {1024, 256})));
  const Tensor scores = matmul(builder.input(f32, {4, 50, 32}), transpose(builder.input(f32, {4, 70, 32}), {0, 2, 1}));
  builder.output(matmul(builder.normalize(scores, Normalize::softmax, 1), builder.input(f32, {4, 70, 32})));
  return make_plan(builder.finish(), target_of(hardware), {.precision = precision});
}

Workload random_workload(std::mt19937& random) {
  const auto between = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  Workload workload{.groups = between(1, 3), .columns = between(1, 3000), .depth_bytes = int64_t{2} * between(8, 4000)};
  workload.axes = {{between(5, 100000)}};
  if (between(0, 1) == 1) workload.axes = {{between(1, 8)}, {between(5, 200), 3, between(1, 2)}, {between(5, 200), 3}};
  workload.parts = between(1, 2);
  workload.store_lanes = 8 >> between(0, 4);
  return workload;
}

TEST(CudaTiling, FitsTheHardwareAndLeavesNoBlockWithoutWork) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 60; ++trial) {
    const Workload workload = random_workload(random);
    for (const Hardware& hardware : {turing, ampere, hopper}) {
      const std::vector<Tiling> found = tilings(workload, hardware);
      ASSERT_FALSE(found.empty());
      for (const Tiling& tiling : found) {
        const Footprint footprint(workload, tiling);
        ASSERT_LE(footprint.shared_bytes, hardware.shared_bytes) << describe(workload, tiling);
        ASSERT_LT((tiling.split - 1) * footprint.steps, footprint.slabs) << describe(workload, tiling);
        ASSERT_LT((tiling.split - 1) * footprint.owned_rows, element_count(tiling.tile)) << describe(workload, tiling);
        ASSERT_TRUE(tiling.stages > 1 || !footprint.reuses_stages) << describe(workload, tiling);
        ASSERT_TRUE(tiling.split == 1 || hardware.is_hopper()) << describe(workload, tiling);
        ASSERT_FALSE(tiling.is_persistent && footprint.shares_sums) << describe(workload, tiling);
      }
    }
  }
}

TEST(CudaTiling, ALaneHoldsAdjacentColumns) {
  for (const int width : {4, 8}) {
    for (int column = 0; column < 64; ++column) {
      // In each fragment of eight rows of the weights, lane n of four has rows 2n and 2n + 1.
      const int lane = column / width % 4, fragment = column / (4 * width) * width / 2 + column % width / 2;
      EXPECT_EQ(column_in_row(8 * fragment + 2 * lane + column % 2, width), column);
    }
  }
}

class CudaKernels : public testing::TestWithParam<int> {};

TEST_P(CudaKernels, CompileForTheArchitecture) {
  try {
    compiler_version();
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  Hardware hardware = GetParam() == 90 ? hopper : turing;
  hardware.architecture = GetParam();
  for (const Type precision : {f16, f32}) {
    Plan plan = sample_plan(hardware, precision);
    ASSERT_EQ(plan.kernels.size(), 4);
    for (const Kernel& kernel : plan.kernels) {
      const gpu::Launch launch = candidates(plan, kernel, hardware).front()().launch;
      if (hardware.architecture >= 80) {
        EXPECT_TRUE(launch.schedule.starts_with("tensor cores")) << launch.schedule;
      }
      const bool is_large = kernel.node.domain[1] == 40000;
      EXPECT_EQ(launch.schedule.find("loader") != std::string::npos, is_large && hardware.is_hopper());
      EXPECT_TRUE(compile_to_cubin(whole_source(launch), hardware.architecture, {}).starts_with("\177ELF"));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, CudaKernels, testing::Values(75, 80, 86, 89, 90, 100, 120));

}  // namespace
}  // namespace marquet::core::cuda
