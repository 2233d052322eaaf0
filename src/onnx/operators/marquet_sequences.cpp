// Decoders of sequences, and the LSTM variants that ONNX's LSTM lacks.
#include <algorithm>

#include "onnx/operators/marquet.hpp"
#include "ops/convert.hpp"
#include "ops/elementwise.hpp"
#include "ops/functions.hpp"
#include "ops/indexing.hpp"
#include "ops/linear.hpp"
#include "ops/normalization.hpp"
#include "ops/reductions.hpp"
#include "ops/views.hpp"

namespace marquet::core::onnx {
namespace {

// Each batch entry's length as an i64, which is all the steps of [time, batch, ...] if the input is left out.
Tensor lengths_of(const Call& call, size_t number, Tensor steps) {
  if (!call.has_input(number)) return broadcast_to(integer_vector(call.builder, {steps.extent(0)}), {steps.extent(1)});
  return convert(with_shape(call.input(number), {steps.extent(1)}, "lengths"), i64);
}

void ctc_greedy_decoder(Call& call) {
  const Tensor scores = call.input(0);
  require(scores.rank() == 3, "scores must be [time, batch, classes], but are {}", scores.shape());
  const Expr time = scores.extent(0), batch = scores.extent(1);
  const Tensor lengths = lengths_of(call, 1, scores);
  const int64_t given_blank = call.integer("blank", -1);
  const Expr blank = given_blank < 0 ? scores.extent(2) + given_blank : given_blank;
  require(!scores.sizes().less(blank, 0) && scores.sizes().less(blank, scores.extent(2)),
          "the blank must be one of the {} classes, but is {}", scores.extent(2), given_blank);
  const bool merges = call.integer("merge_repeated", 1) != 0;

  const Tensor best = transpose(pick(position_of_extreme(scores, Op::maximum, 2), 2, 0), {1, 0});
  const Tensor kept = call.builder.generate(i64, {batch, time}, [&](Point& point) {
    const Expr entry = point.index[0], step = point.index[1];
    const Scalar label = point.broadcast(best);
    const Scalar counts = (point.position(step) < point.at(lengths, {entry})) & !equal(label, point.position(blank));
    const Guards has_previous{{step - 1, time}};
    const Scalar repeats = point.inside(has_previous) & equal(label, point.at(best, {entry, step - 1}, has_previous));
    return merges ? counts & !repeats : counts;
  });
  // Steps that are dropped go to an extra first place.
  const Tensor places = cumulate(kept, Op::add, 1) * kept;
  const Tensor decoded = scatter_elements(filled(call.builder, i64, {batch, time + 1}, -1), places, best, 1);
  call.give(convert(slice(decoded, 1, 1, time), dtype_from(call, i32)));
}

void gather_tree(Call& call) {
  const Tensor tokens = call.input(0);
  require(tokens.rank() == 3, "step ids must be [time, batch, beams], but are {}", tokens.shape());
  const Tensor parents = convert(with_shape(call.input(1), tokens.shape(), "parent ids"), i64);
  const Tensor lengths = lengths_of(call, 2, tokens);
  const Expr time = tokens.extent(0), width = tokens.extent(2);

  const auto follow = [&](Point& point, Tensor beams) -> GraphBuilder::Change {
    const Expr entry = point.index[0], beam = point.index[1], step = time - 1 - point.index[2];
    const Expr later = min(step + 1, time - 1);
    const Scalar parent = point.at(parents, {later, entry, point.bound(point.at(beams, {later, entry, beam}), width)});
    const Scalar is_last = minimum(point.at(lengths, {entry}), point.position(time)) <= point.position(step + 1);
    return {{step, entry, beam}, select(is_last, point.position(beam), parent)};
  };
  const Tensor beams =
      call.builder.update(filled(call.builder, i64, tokens.shape(), 0), {tokens.extent(1), width, time}, follow);
  const Tensor paths = gather_elements(tokens, beams, 2);

  const Tensor end = filled(call.builder, tokens.type(), {}, static_cast<double>(call.integer("end_token")));
  const Tensor ends = call.builder.generate(i32, tokens.shape(), [&](Point& point) {
    return equal(point.broadcast(paths), point.broadcast(end)) |
           (point.at(lengths, {point.index[1]}) <= point.position(point.index[0]));
  });
  call.give(select(cumulate(ends, Op::add, 0), end, paths));
}

Tensor clipped(Tensor x, double limit) {
  return limit <= 0 ? x : map(x, [&](Scalar element) { return clamp(element, -limit, limit); });
}

Tensor applied(Op op, Tensor x) {
  return map(x, [&](Scalar element) { return apply(op, element); });
}

// An LSTM with Arm NN's options: any gate order, no input gate, peepholes, layer normalisation and a projection.
class LstmLayer {
 public:
  explicit LstmLayer(const Call& call) : call_(call), gates_(call.text("gates", "iofc")) {
    std::string sorted = gates_;
    std::ranges::sort(sorted);
    require(sorted == "cfio" || sorted == "cfo", "`gates` must order i, o, f and c, or all but i, but is \"{}\"",
            gates_);
    const Tensor x = call.input(0);
    require_float(x);
    require(x.rank() == 3 && call.input(1).rank() == 2 && call.input(2).rank() == 2,
            "it needs [time, batch, inputs] and two matrices of weights, but has {}, {} and {}", x.shape(),
            call.input(1).shape(), call.input(2).shape());
    rows_ = call.input(1).extent(0);
    cells_ = divide_evenly(x.sizes(), rows_, static_cast<int64_t>(gates_.size()), "the number of rows of the weights");
    width_ = call.has_input(8) ? call.input(2).extent(1) : cells_;
  }

  std::vector<Tensor> run() const {
    const Tensor x = widen(call_.input(0));
    const Expr batch = x.extent(1);
    const Tensor driven = matmul(x, transpose(*given(1, {rows_, x.extent(2)}, "input weights"), {1, 0}));
    const Tensor feedback = transpose(*given(2, {rows_, width_}, "recurrent weights"), {1, 0});
    Tensor hidden =
        given(4, {batch, width_}, "hidden state").value_or(filled(x.builder(), x.type(), {batch, width_}, 0));
    Tensor cell = given(5, {batch, cells_}, "cell state").value_or(filled(x.builder(), x.type(), {batch, cells_}, 0));
    std::vector<Tensor> steps;
    for (int64_t step = 0; step < x.sizes().fix(x.extent(0)); ++step) {
      const Tensor sums = pick(driven, 0, step) + matmul(hidden, feedback);
      const Tensor forget = gate('f', sums, cell);
      const Tensor admit =
          gates_.size() == 4 ? gate('i', sums, cell) : map(forget, [](Scalar share) { return 1 - share; });
      cell = clipped(forget * cell + admit * gate('c', sums, cell), call_.real("cell_clip", 0));
      hidden = projected(gate('o', sums, cell) * applied(Op::tanh, cell));
      steps.push_back(hidden);
    }
    return {stack(steps, 0), hidden, cell};
  }

 private:
  std::optional<Tensor> given(size_t number, const Shape& shape, std::string_view name) const {
    if (!call_.has_input(number)) return {};
    return widen(with_shape(call_.input(number), shape, name));
  }

  Tensor gate(char name, Tensor sums, Tensor cell) const {
    const auto place = static_cast<int64_t>(gates_.find(name));
    const auto part = [&](Tensor all, int64_t number) { return slice(all, -1, cells_ * number, cells_); };
    Tensor sum = part(sums, place);
    if (const auto peepholes = given(6, {rows_ - cells_}, "peepholes"); peepholes && name != 'c') {
      sum = sum + cell * part(*peepholes, gates_.find('c') < place ? place - 1 : place);
    }
    if (const auto gains = given(7, {rows_}, "normalisation gains")) {
      sum = normalize(sum, Normalize::standardize, {1}, call_.real("epsilon", 1e-8)) * part(*gains, place);
    }
    if (const auto bias = given(3, {rows_}, "bias")) sum = sum + part(*bias, place);
    return applied(name == 'c' ? Op::tanh : Op::sigmoid, sum);
  }

  Tensor projected(Tensor output) const {
    const auto weights = given(8, {width_, cells_}, "projection");
    if (!weights) return output;
    const Tensor sums = matmul(output, transpose(*weights, {1, 0}));
    return clipped(add_bias(sums, given(9, {width_}, "projection bias"), 1, sums.type()),
                   call_.real("projection_clip", 0));
  }

  const Call& call_;
  std::string gates_;
  Expr rows_, cells_, width_;
};

void lstm_layer(Call& call) {
  for (const Tensor result : LstmLayer(call).run()) call.give(convert(result, call.input(0).type()));
}

}  // namespace

void add_marquet_sequences(OperatorTable& table) {
  table["marquet.CtcGreedyDecoder"] = {ctc_greedy_decoder};
  table["marquet.GatherTree"] = {gather_tree};
  table["marquet.LstmLayer"] = {lstm_layer};
}

}  // namespace marquet::core::onnx
