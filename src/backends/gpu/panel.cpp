#include "backends/gpu/panel.hpp"

namespace marquet::core::gpu {
namespace {

std::string_view vector_name(Type type) { return type == f32 ? "float4" : "int4"; }

// Reads a thread's lines at four depths, and gives the name of each element.
std::function<std::string(int line, int at)> read_fragment(KernelSource& source, const Panel& panel, Expr owner,
                                                           Expr at) {
  const std::string name = source.fresh_name(panel.name);
  for (int vector = 0; vector < panel.own_lines; ++vector) {
    const Expr offset = panel.along_depth ? panel.offset(panel.line_of(owner, vector), at)
                                          : panel.offset(panel.line_of(owner, vector / 4 * 4), at + vector % 4);
    source.line("const {0} {1}_{2} = *(SHARED const {0}*)&{3}[{4}];", vector_name(panel.type), name, vector, panel.name,
                source.text(offset));
  }
  return [name, along_depth = panel.along_depth](int line, int depth) {
    return along_depth ? fmt::format("{}_{}.{}", name, line, "xyzw"[depth])
                       : fmt::format("{}_{}.{}", name, line / 4 * 4 + depth, "xyzw"[line % 4]);
  };
}

}  // namespace

Expr Panel::line_of(Expr owner, int number) const {
  return along_depth ? owner + number * owners() : (owner + number / 4 * owners()) * 4 + number % 4;
}

Staging::Staging(KernelSource& source, Panel panel, Expr thread, int threads)
    : source_(source), panel_(std::move(panel)) {
  const int runs = (panel_.along_depth ? panel_.depth : panel_.lines) / 4;
  for (int first = 0; first < panel_.lines * panel_.depth / 4; first += threads) {
    const Expr slow = (thread + first) / runs, fast = (thread + first) % runs * 4;
    places_.push_back(panel_.along_depth ? Index{slow, fast} : Index{fast, slow});
  }
  places_ = along(places_, panel_.along_depth ? 1 : 0, 4);
  source.line("{} {}_staged[{}];", type_name(panel_.type), panel_.name, places_.size());
}

void Staging::load(const Operand& operand, const std::function<Index(Expr line, Expr at)>& point) {
  Points points;
  for (const Index& place : places_) points.push_back(point(place[0], place[1]));
  source_.read(operand, points, in_array(panel_.name + "_staged"), {.outside = {"0"}});
}

void Staging::store() {
  for (size_t first = 0; first < places_.size(); first += 4) {
    const Index& place = places_[first];
    const Guards guards = guards_of(place, {panel_.lines, panel_.depth});
    if (!guards.empty()) source_.line("if ({})", source_.text(guards));
    store_four(source_, panel_.type, panel_.name, panel_.offset(place[0], place[1]), panel_.name + "_staged", first);
  }
}

void multiply_panels(KernelSource& source, const Panel& left, Expr left_owner, const Panel& right, Expr right_owner,
                     Expr at, std::string_view sums) {
  const auto left_element = read_fragment(source, left, left_owner, at);
  const auto right_element = read_fragment(source, right, right_owner, at);
  for (int depth = 0; depth < 4; ++depth) {
    for (int row = 0; row < left.own_lines; ++row) {
      for (int column = 0; column < right.own_lines; ++column) {
        const std::string sum = fmt::format("{}[{}]", sums, row * right.own_lines + column);
        source.line("{} = {};", sum,
                    multiply_add(left.type, left_element(row, depth), right_element(column, depth), sum));
      }
    }
  }
}

void store_four(KernelSource& source, Type type, std::string_view memory, Expr offset, std::string_view registers,
                size_t first) {
  source.line("*(SHARED {0}*)&{1}[{2}] = make_{0}({3}[{4}], {3}[{5}], {3}[{6}], {3}[{7}]);", vector_name(type), memory,
              source.text(offset), registers, first, first + 1, first + 2, first + 3);
}

}  // namespace marquet::core::gpu
