#pragma once

#include <map>

#include "ir/graph.hpp"
#include "ir/scalar.hpp"

namespace marquet::core {

class GraphBuilder;

// A value of the graph being built.
class Tensor {
 public:
  Tensor(GraphBuilder& builder, int value) : builder_(&builder), value_(value) {}

  GraphBuilder& builder() const { return *builder_; }
  Sizes& sizes() const;
  int value() const { return value_; }
  Type type() const;
  const Shape& shape() const;  // Stays valid while the builder lives.
  int rank() const { return static_cast<int>(shape().size()); }
  // A negative axis counts from the end.
  Expr extent(int64_t axis) const { return shape()[axis < 0 ? axis + rank() : axis]; }

 private:
  GraphBuilder* builder_;
  int value_;
};

// One point of a loop nest: its index, and the writer of what is computed there.
class Point : public FormulaWriter {
 public:
  explicit Point(const Shape& shape) : index(axes_of(shape)) {}
  // The index must lie inside the tensor wherever the guards hold; elsewhere the load gives 0. f16 and bf16 load as
  // f32.
  Scalar at(Tensor tensor, Index position, Guards guards = {});
  // The element that NumPy's broadcasting puts at this point.
  Scalar broadcast(Tensor tensor);

  const Index index;
};
using PointFunction = std::function<Scalar(Point&)>;

// Thrown when a tensor's contents are needed to go on building, but only running the graph so far can give them.
struct NotKnownYet {};

// Writes core operations. Operators are functions over it, and hold no layout, fusion or back end.
class GraphBuilder {
 public:
  GraphBuilder();
  GraphBuilder(const GraphBuilder&) = delete;
  ~GraphBuilder();

  Sizes& sizes();
  // Nodes written from now on came from this source operator.
  void set_origin(std::string name);
  void set_name(Tensor tensor, std::string name);

  // `contents` gives the example run's elements. It is called only if they decide a shape or an attribute.
  Tensor input(Type type, Shape shape, Arrangement arrangement = {}, std::function<Array()> contents = {});
  Tensor constant(Array array);
  // Copies the tensor into a value that is stored in the given way; fusion removes the copy.
  Tensor arrange(Tensor tensor, Arrangement arrangement);
  void output(Tensor tensor, Arrangement arrangement = {});

  // A map. The result is cast to `type`; for a type held as a code, it must be the code.
  Tensor generate(Type type, const Shape& shape, const PointFunction& element);
  // Folds over `window`. The point's index has the axes of `shape` and then those of `window`.
  Tensor reduce(Type type, const Shape& shape, const Shape& window, Op fold, const PointFunction& element);
  // Starts from `base`. At each point of `domain`, `change` gives an index and the new element, and may read `current`.
  // Points run in order along the last axis, and those that differ on another must not touch the same element.
  struct Change {
    Index index;
    Scalar element;
    Guards guards = {};
  };
  Tensor update(Tensor base, const Shape& domain, const std::function<Change(Point&, Tensor current)>& change);

  // The other anchors, on tensors already in the axis order that ir/node.hpp gives. Results keep the input's type,
  // except that a contraction gives its sums unrounded: f32 for f16 and bf16, and i32 for 8-bit integers.
  Tensor contract(Tensor input, Tensor weights, Integers strides = {}, Integers dilations = {});
  Tensor normalize(Tensor input, Normalize::Kind kind, int row_axes, double epsilon = 0);
  Tensor scan(Tensor input, Op fold);
  std::pair<Tensor, Tensor> sort(Tensor input, bool descending, Expr kept);
  Tensor concat(std::span<const Tensor> parts, int axis);
  // The caller's own kernel. Its inputs come from arrange(), and its outputs from custom_output().
  Tensor custom_output(Type type, const Shape& shape);
  void custom(Custom kernel, int64_t groups);

  // Whether it depends on no input and no symbol.
  bool is_constant(Tensor tensor);
  // The elements of an integer or boolean tensor, as expressions: this is how a model's shape arithmetic folds.
  // Small integer inputs become symbols. Throws NotKnownYet if the elements depend on other data.
  std::vector<Expr> known_integers(Tensor tensor);
  // The elements themselves, which fixes every symbol that they depend on. Throws NotKnownYet likewise.
  Array known(Tensor tensor);

  // What those two have read of the inputs. A later run takes such a symbol from that element, and can use the graph
  // only if each fixed input has the same contents.
  struct InputUses {
    struct Element {
      int symbol, input;
      int64_t position;
    };
    std::vector<Element> symbols;
    std::map<int, Array> fixed;
  };
  const InputUses& input_uses() const;

  const Graph& graph() const;
  Graph finish();

 private:
  friend class Tensor;
  Tensor add_value(Type type, const Shape& shape);
  Tensor add_node(Anchor anchor, Type type, const Shape& shape);
  void add_node(Node node);

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace marquet::core
