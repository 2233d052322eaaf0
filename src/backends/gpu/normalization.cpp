#include "backends/gpu/normalization.hpp"

namespace marquet::core::gpu {
namespace {

bool is_softmax(const Normalize& anchor) {
  return anchor.kind == Normalize::softmax || anchor.kind == Normalize::log_softmax;
}

size_t domain_rank(const Normalize& anchor) { return anchor.input.shape.size() - anchor.row_axes; }

// Leaves centre[] and scale[] for each row.
class Statistics {
 public:
  Statistics(KernelSource& source, Nest& nest, const Normalize& anchor, int rows)
      : source_(source), nest_(nest), anchor_(anchor), type_(anchor.input.type()), rows_(rows) {}

  void write_softmax(const RowPass& pass) {
    fold_rows(pass, "centre", Op::maximum, element);
    const bool is_log = anchor_.kind == Normalize::log_softmax;
    fold_rows(pass, "scale", Op::add, [&](int point, const Index&) {
      return is_log ? fmt::format("({0} == 0 ? 0 : exp{0})", centred(point)) : spelled(Op::exp, {centred(point)});
    });
    // The largest elements are counted apart, so that a sum just above 1 keeps its logarithm.
    if (is_log) {
      fold_rows(pass, "tops", Op::add, [&](int point, const Index&) {
        return fmt::format("({})({} == 0)", type_name(type_), centred(point));
      });
    }
    change_rows("scale[n] = " + (is_log ? "log1p(scale[n] + (tops[n] - 1))" : spelled(Op::divide, {"1", "scale[n]"})));
  }

  void write_moments(const RowPass& pass) {
    const size_t first = domain_rank(anchor_), rank = anchor_.input.shape.size();
    const Shape row = part_of(anchor_.input.shape, first, rank);
    source_.line("const {0} count = ({0})({1});", type_name(type_), source_.text(product(row)));
    if (anchor_.kind == Normalize::standardize) {
      fold_rows(pass, "centre", Op::add, element);
      change_rows("centre[n] = " + spelled(Op::divide, {"centre[n]", "count"}));
    } else {
      nest_.declare(type_, "centre", rows_, "0");
    }
    fold_rows(pass, "scale", Op::add, [&](int point, const Index& index) {
      const std::string inside = source_.text(guards_of(part_of(index, first, rank), row));
      return fmt::format("(({0}) ? {1} * {1} : 0)", inside, centred(point));
    });
    change_rows(fmt::format("scale[n] = {}({} + {})", is_rough() ? "rough_rsqrt" : "1 / sqrt",
                            spelled(Op::divide, {"scale[n]", "count"}), real_literal(type_, anchor_.epsilon)));
  }

  std::string result(int point) const {
    const std::string scale = fmt::format("scale[{}]", row_of(point));
    if (anchor_.kind == Normalize::log_softmax) return centred(point) + " - " + scale;
    if (anchor_.kind == Normalize::softmax) return spelled(Op::multiply, {spelled(Op::exp, {centred(point)}), scale});
    return fmt::format("multiply_{}({}, {})", type_name(type_), centred(point), scale);
  }

 private:
  static std::string element(int point, const Index& /*index*/) { return fmt::format("row[{}]", point); }
  int row_of(int point) const { return point / nest_.step_points(); }
  std::string centred(int point) const { return fmt::format("(row[{}] - centre[{}])", point, row_of(point)); }
  bool is_rough() const { return source_.is_rough() && type_ == f32; }
  std::string spelled(Op op, const std::vector<std::string>& arguments) const {
    return (is_rough() ? spell_roughly : spell)(op, type_, type_, arguments);
  }

  void fold_rows(const RowPass& pass, std::string_view name, Op fold,
                 const std::function<std::string(int, const Index&)>& value) {
    nest_.declare(type_, name, rows_, literal(identity_of(fold, type_)));
    pass([&](const Points& points) {
      for (int point = 0; point < std::ssize(points); ++point) {
        write_fold(source_, fold, type_, fmt::format("{}[{}]", name, row_of(point)), value(point, points[point]));
      }
    });
    nest_.combine(type_, name, rows_, fold);
  }

  void change_rows(std::string_view statement) {
    source_.line("UNROLL for (int n = 0; n < {}; ++n) {};", rows_, statement);
  }

  KernelSource& source_;
  Nest& nest_;
  const Normalize& anchor_;
  Type type_;
  int rows_;
};

}  // namespace

AccessOptions row_reading(const Normalize& anchor) {
  return {.outside = {is_softmax(anchor) ? literal(identity_of(Op::maximum, anchor.input.type())) : "0"},
          .first_bounded_axis = domain_rank(anchor)};
}

Registers normalize_rows(KernelSource& source, Nest& nest, const Normalize& anchor, int rows, const RowPass& pass) {
  Statistics statistics(source, nest, anchor, rows);
  is_softmax(anchor) ? statistics.write_softmax(pass) : statistics.write_moments(pass);
  return [statistics](int point, int) { return statistics.result(point); };
}

}  // namespace marquet::core::gpu
