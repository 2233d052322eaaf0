// Memory, events, networks and the C API, as a caller uses them.

#include <gtest/gtest.h>
#include <marquet/marquet.h>

#include <array>
#include <filesystem>
#include <future>
#include <marquet/builder.hpp>
#include <marquet/marquet.hpp>

namespace marquet {
namespace {

using Numbers = std::vector<double>;

Builder negation() {
  Builder builder;
  builder.output("y", op("Neg", {builder.input("x", {f32, {-1}})}));
  return builder;
}

std::string error_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

TEST(Memory, PlacesElementsByItsLayout) {
  const Layout layout{f16, {1, 2, 1, 2}, Format::byxf, {0, 0, 0, 1}, {0, 0, 0, 0}};
  const Memory memory = memory_of(layout, {1, 2, 3, 4});
  const Mapping<const half> elements = memory.map<const half>();
  EXPECT_EQ(Numbers(elements.begin(), elements.end()), (Numbers{0, 0, 1, 3, 2, 4}));
  EXPECT_EQ(layout.offset({0, 1, 0, 1}), 5);
  EXPECT_EQ(values_of(memory), (Numbers{1, 2, 3, 4}));
  EXPECT_EQ(error_of([&] { memory.map<float>(); }), "cannot map memory of float16 as float32");
}

TEST(Memory, RefusesABufferThatItCannotUse) {
  std::array<float, 4> buffer{};
  const auto borrow = [](void* data, size_t bytes) {
    return error_of([&] { Memory::borrow({f32, {3}}, data, bytes); });
  };
  EXPECT_EQ(borrow(buffer.data(), 8), "float32 [3] needs 12 bytes, but the buffer has 8");
  EXPECT_EQ(borrow(reinterpret_cast<char*>(buffer.data()) + 1, 12),
            "a buffer of float32 must start at a multiple of 4 bytes");
  EXPECT_EQ(borrow(nullptr, 12), "the buffer is null");
}

TEST(Network, WaitsForEventsAndWritesInPlace) {
  const Program program = Engine("cpu").compile(negation());
  const Memory x(Layout{f32, {2}}), middle(Layout{f32, {2}});
  const Event filled;
  const Result first = program.run({{"x", x}}, {.outputs = {{"y", middle}}, .after = {filled}});
  const Result second = program.new_network().run({{"x", middle}}, {.after = {first.event()}});
  std::promise<void> called;
  second.event().on_set([&] { called.set_value(); });
  EXPECT_FALSE(first.event().is_set());

  x.map<float>()[1] = 5;
  filled.set();
  EXPECT_EQ(values_of(second["y"]), (Numbers{0, 5}));
  EXPECT_EQ(values_of(middle), (Numbers{0, -5}));
  called.get_future().wait();
}

TEST(Network, PassesAFailureOnAndRecovers) {
  const Program program = Engine("cpu").compile(negation());
  const Memory x = memory_of({f32, {1}}, {3});
  const Result failed = program.run({{"x", Memory(Layout{i32, {1}})}});
  const Result dependent = program.run({{"x", x}}, {.after = {failed.event()}});
  EXPECT_NE(error_of([&] { dependent["y"]; }).find("has type int32"), std::string::npos);
  EXPECT_EQ(values_of(program.run({{"x", x}})["y"]), Numbers{-3});
}

TEST(Network, FailsARunThatOutlivesIt) {
  const Event never;
  const Event done =
      Engine("cpu").compile(negation()).run({{"x", Memory(Layout{f32, {1}})}}, {.after = {never}}).event();
  EXPECT_EQ(error_of([&] { done.wait(); }), "the network was destroyed while this run still waited for an event");
}

TEST(CApi, DescribesRunsAndReportsErrors) {
  const std::string path = testing::TempDir() + "c_api_" + std::to_string(getpid()) + ".onnx";
  negation().save(path);
  const marquet_options options{.device = "cpu"};
  const std::unique_ptr<marquet_model, decltype(&marquet_free)> model(marquet_load(path.c_str(), &options),
                                                                      marquet_free);
  std::filesystem::remove(path);
  ASSERT_NE(model, nullptr) << marquet_error();
  EXPECT_STREQ(marquet_input(model.get(), 0)->name, "x");
  EXPECT_STREQ(marquet_output(model.get(), 0)->dtype, "float32");
  EXPECT_EQ(marquet_input(model.get(), 0)->shape[0], -1);
  EXPECT_EQ(marquet_input(model.get(), 1), nullptr);

  std::array<float, 2> x{1, 2}, y{};
  const int64_t extent = 2;
  marquet_tensor input{"x", "float32", 1, &extent, x.data(), sizeof x};
  marquet_tensor given{"y", "float32", 1, &extent, y.data(), sizeof y};
  marquet_tensor allocated{"y"};
  ASSERT_TRUE(marquet_run(model.get(), &input, 1, &given, 1, nullptr)) << marquet_error();
  ASSERT_TRUE(marquet_run(model.get(), &input, 1, &allocated, 1, nullptr)) << marquet_error();
  EXPECT_EQ(y, (std::array<float, 2>{-1, -2}));
  EXPECT_EQ(allocated.shape[0], 2);
  EXPECT_EQ(static_cast<float*>(allocated.data)[1], -2);
  marquet_release(&allocated);
  EXPECT_EQ(allocated.data, nullptr);

  input.bytes = 4;
  EXPECT_FALSE(marquet_run(model.get(), &input, 1, &given, 1, nullptr));
  EXPECT_STREQ(marquet_error(), "tensor \"x\": float32 [2] needs 8 bytes, but the buffer has 4");
  EXPECT_EQ(marquet_load(path.c_str(), &options), nullptr);
}

}  // namespace
}  // namespace marquet
