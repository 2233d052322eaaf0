// The C++ spellings of the builder's calls. What the operations compute is tested from Python.
#include <gtest/gtest.h>

#include <marquet/marquet.hpp>

namespace marquet {
namespace {

using Numbers = std::vector<double>;

// What `build` makes of the image 1 -2 / 3 -4.
Numbers computed(const std::function<Value(const Value&)>& build) {
  Builder b;
  const Layout layout{f32, {1, 1, 2, 2}};
  b.output("y", build(b.input("x", layout)));
  return values_of(Engine("cpu").compile(b).run({{"x", memory_of(layout, {1, -2, 3, -4})}})["y"]);
}

Value ones(const Value& x, const Integers& shape, size_t count) {
  return x.builder().constant(shape, std::vector<float>(count, 1));
}

TEST(Builder, ElementwiseCalls) {
  EXPECT_EQ(computed([](const Value& x) { return 1 - 2 * abs(x) / 4 + -x * x; }), (Numbers{-0.5, -4, -9.5, -17}));
  EXPECT_EQ(computed([](const Value& x) { return select(less(x, 0), 9, scale(x, 2, 1)); }), (Numbers{3, 9, 7, 9}));
  EXPECT_EQ(computed([](const Value& x) { return maximum(clip(x, -3, 2), -2.5); }), (Numbers{1, -2, 2, -2.5}));
  EXPECT_EQ(computed([](const Value& x) { return quantize(x, -2, 2, -100, 100, 5, i8); }),
            (Numbers{50, -100, 100, -100}));
  EXPECT_EQ(computed([](const Value& x) { return x.quantized(u8, {{0.5}, {10}}); }), (Numbers{12, 6, 16, 2}));
}

TEST(Builder, MovingCalls) {
  const auto framed = [](const Value& x) {
    return border(crop(x, {0, 0, 1, 0}, {1, 1, 1, 2}), {0, 0, 0, 1}, {0, 0, 0, 0}, "constant", 7);
  };
  const auto swapped = [](const Value& x) {
    const Values columns = split(x, 3, {1, 1});
    return reorder(concat({columns[1], columns[0]}, 3), Format::byxf, 1);
  };
  const auto turned = [](const Value& x) {
    return transpose(depth_to_space(reshape(x, {1, 4, 1, 1}), 2), {0, 1, 3, 2});
  };
  EXPECT_EQ(computed(framed), (Numbers{7, 3, -4}));
  EXPECT_EQ(computed(swapped), (Numbers{-3, 0, -5, 2}));
  EXPECT_EQ(computed(turned), (Numbers{1, 3, -2, -4}));
}

TEST(Builder, Layers) {
  const auto convolved = [](const Value& x) { return conv(x, ones(x, {1, 1, 1, 2}, 2), {}, {{"pads", {0, 1, 0, 0}}}); };
  const auto pooled = [](const Value& x) { return average_pool(x, {2, 2}, {{"pads", {1, 0, 0, 0}}}, true); };
  EXPECT_EQ(computed(convolved), (Numbers{1, -1, 3, -1}));
  EXPECT_EQ(computed(pooled), (Numbers{-0.25, -0.5}));
  EXPECT_EQ(computed([](const Value& x) { return fully_connected(x, ones(x, {1, 4}, 4)); }), Numbers{-2});
  EXPECT_EQ(computed([](const Value& x) {
              return sum(matmul(x, x), {3}) + mean(max_pool(x, {2, 1}), {3});
            }),
            (Numbers{1.5, 1.5}));
}

TEST(Builder, AMistakeThrowsAtItsCall) {
  Builder b;
  const Value x = b.input("x", {f16, {1, 6, 2, 2}});
  EXPECT_THROW(depth_to_space(x, 2), Error);
  EXPECT_EQ(relu(x).shape(), (Integers{1, 6, 2, 2}));
}

}  // namespace
}  // namespace marquet
