// Fourier transforms, and the windows and filter banks that go with them.
#include <cmath>
#include <numbers>

#include "onnx/operators/operators.hpp"
#include "ops/fourier.hpp"
#include "ops/functions.hpp"

namespace marquet::core::onnx {
namespace {

void require_signal(Tensor x) {
  require_rank_at_least(x, 2, "the signal");
  require(!x.sizes().less(2, x.extent(-1)) && x.sizes().less(0, x.extent(-1)),
          "the last axis of {} must hold a real number, or a real and an imaginary part", example_shape(x));
}

// Cuts the signal, or extends it with zeros.
Tensor with_length(Tensor x, Expr length) {
  const Shape none(x.rank(), 0);
  return pad(x, none, replaced(none, x.rank() - 2, length - x.extent(-2)));
}

Tensor lower_half(Tensor spectrum) { return slice(spectrum, -2, 0, spectrum.extent(-2) / 2 + 1); }

// The real signal whose spectrum starts so. Each frequency that has a mirror image counts twice.
Tensor from_lower_half(Tensor half, Expr length) {
  const Tensor counts = half.builder().generate(register_type(half.type()), {length, 1}, [&](Point& point) {
    const Scalar twice = point.position(point.index[0] * 2), end = point.position(length);
    return select(equal(twice, 0) | equal(twice, end), 1, select(twice < end, point.integer(i64, 2), 0));
  });
  return slice(fourier_transform(widen(with_length(half, length)) * counts, true), -1, 0, 1);
}

Tensor dft(Call& call) {
  require_signal(call.input(0));
  const int64_t given = call.opset() < 20 ? call.integer("axis", 1) : call.has_input(2) ? integer_in(call, 2) : -2;
  const int axis = resolve_axis(given, call.input(0).rank());
  require(axis + 1 < call.input(0).rank(), "the last axis holds the parts of each number, and cannot be transformed");
  const Tensor x = move_axis(call.input(0), axis, -2);
  const bool inverse = call.integer("inverse", 0) != 0, one_sided = call.integer("onesided", 0) != 0;
  const Expr usual = inverse && one_sided ? (x.extent(-2) - 1) * 2 : x.extent(-2);
  const int64_t length = x.sizes().fix(call.has_input(1) ? size_in(call, 1) : usual);
  require(length > 0, "the length must be positive, but is {}", length);

  Tensor result =
      inverse && one_sided ? from_lower_half(x, length) : fourier_transform(with_length(x, length), inverse);
  if (inverse) result = result * (1 / static_cast<double>(length));
  if (one_sided && !inverse) result = lower_half(result);
  return move_axis(convert(result, x.type()), -2, axis);
}

Tensor stft(Call& call) {
  const Tensor x = call.input(0);
  require_rank(x, 3, "the signal");
  require_signal(x);
  const int64_t step = integer_in(call, 1);
  const Expr usual = call.has_input(2) ? product(call.input(2).shape()) : x.extent(1);
  const Expr length = call.has_input(3) ? integer_in(call, 3) : usual;
  require(step > 0 && x.sizes().less(0, length) && !x.sizes().less(x.extent(1), length),
          "frames of length {} at a step of {} do not fit signal {}", x.sizes().example(length), step,
          example_shape(x));
  Tensor frames =
      view(widen(x), {x.extent(0), (x.extent(1) - length) / step + 1, length, x.extent(2)}, [&](const Index& index) {
        return Index{index[0], index[1] * step + index[2], index[3]};
      });
  if (call.has_input(2)) frames = frames * reshape(widen(call.input(2)), {length, 1});
  const Tensor spectra = fourier_transform(frames, false);
  return convert(call.integer("onesided", 1) != 0 ? lower_half(spectra) : spectra, x.type());
}

// The sum over n of weights[n] * cos(n * angle), as the angle makes one turn.
Tensor cosine_window(const Call& call, const std::vector<double>& weights) {
  const Shape shape = checked_shape(call, {size_in(call, 0)});
  const Type type = type_from(call, "output_datatype", f32), real = type == f64 ? f64 : f32;
  const Expr period = call.integer("periodic", 1) != 0 ? shape[0] : shape[0] - 1;
  const Tensor window = call.builder.generate(real, shape, [&](Point& point) {
    const Scalar angle =
        cast(point.position(point.index[0]), real) * (2 * std::numbers::pi / cast(point.position(period), real));
    Scalar sum = weights[0];
    for (size_t n = 1; n < weights.size(); ++n) sum = sum + apply(Op::cos, angle * static_cast<double>(n)) * weights[n];
    return sum;
  });
  return convert(window, type);
}

Tensor hamming_window(Call& call) {
  if (call.opset() < 29) return cosine_window(call, {25.0 / 46, -21.0 / 46});
  return cosine_window(call, {call.real("alpha", 0.54), -call.real("beta", 0.46)});
}

Tensor mel_weight_matrix(Call& call) {
  const int64_t bands = integer_in(call, 0), length = integer_in(call, 1);
  const double rate = real_in(call, 2), low = std::log1p(real_in(call, 3) / 700),
               high = std::log1p(real_in(call, 4) / 700);
  constexpr int64_t most_bands = 1 << 20;
  require(bands >= 0 && bands <= most_bands && length >= 0 && rate > 0,
          "there must be 0 to {} bands, a length of 0 or more and a positive rate, but they are {}, {} and {}",
          most_bands, bands, length, rate);
  // The frequency bins at which the triangles start, peak and end.
  std::vector<double> corners(bands + 2);
  for (int64_t corner = 0; corner < bands + 2; ++corner) {
    const double hertz =
        700 * std::expm1(low + (high - low) * static_cast<double>(corner) / static_cast<double>(bands + 2));
    corners[corner] = std::floor(static_cast<double>(length + 1) * hertz / rate);
  }
  const Type type = type_from(call, "output_datatype", f32), real = type == f64 ? f64 : f32;
  const Tensor table = call.builder.constant(Array::of_reals(real, {bands + 2}, corners));
  const Tensor weights = call.builder.generate(real, {length / 2 + 1, bands}, [&](Point& point) {
    const auto corner = [&](int offset) { return point.at(table, {point.index[1] + offset}); };
    const Scalar bin = cast(point.position(point.index[0]), real), peak = corner(1);
    const Scalar foot = select(bin < peak, corner(0), corner(2));
    return select(equal(bin, peak), 1, select(equal(foot, peak), 0, relu((bin - foot) / (peak - foot))));
  });
  return convert(weights, type);
}

}  // namespace

void add_signal_operators(OperatorTable& table) {
  add(table, "DFT", dft);
  add(table, "STFT", stft);
  add(table, "HannWindow", [](Call& call) { return cosine_window(call, {0.5, -0.5}); });
  add(table, "HammingWindow", hamming_window);
  add(table, "BlackmanWindow", [](Call& call) { return cosine_window(call, {0.42, -0.5, 0.08}); });
  add(table, "MelWeightMatrix", mel_weight_matrix);
}

}  // namespace marquet::core::onnx
