#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <marquet/memory.hpp>
#include <variant>

namespace marquet {

class Builder;
using Integers = std::vector<std::int64_t>;

/// What the codes of an integer tensor stand for: real = (code - zero_point) * scale.
struct Quantization {
  std::vector<float> scales;  ///< One for the tensor, or one for each position of `axis`.
  Integers zero_points = {};  ///< None, one, or as many as there are scales.
  std::int64_t axis = 1;
};

/// A tensor in a network being built. Copies refer to the same tensor.
class MARQUET_API Value {
 public:
  Builder builder() const;
  Type type() const;
  /// -1 stands for an extent that is known only when the network runs.
  Integers shape() const;
  std::string name() const;

  /// Gives it the name by which reports show it.
  Value named(const std::string& name) const;
  /// Forces it to be stored, in this format and with this padding. Results never depend on either.
  Value stored_as(Format format, Integers pad_before = {}, Integers pad_after = {}) const;

  /// The same codes with a meaning. Operations read the real numbers, as f32; outputs and state take the codes.
  Value with_quantization(const Quantization& quantization) const;
  /// The nearest codes of the given type, with ties to even, and with that meaning.
  Value quantized(Type type, const Quantization& quantization) const;
  /// The integers of a quantized value. Any other value gives itself.
  Value codes() const;

  struct Recording;

 private:
  friend class Builder;
  Value(std::shared_ptr<Recording> recording, int number) : recording_(std::move(recording)), number_(number) {}

  std::shared_ptr<Recording> recording_;
  int number_;
};
using Values = std::vector<Value>;

/// An input of an operation: a value, a number, a list that becomes an i64 vector, or `{}` to leave it out.
/// A number takes the type of the last value among the inputs that is not boolean, or f32 if it does not fit that.
struct Argument {
  Argument() = default;
  Argument(Value value) : held(std::move(value)) {}
  Argument(int number) : held(std::int64_t{number}) {}
  Argument(std::int64_t number) : held(number) {}
  Argument(double number) : held(number) {}
  Argument(Integers list) : held(std::move(list)) {}

  std::variant<std::monostate, Value, std::int64_t, double, Integers> held;
};
using Arguments = std::vector<Argument>;

/// A setting of an operation, such as `{"strides", {2, 2}}` or `{"mode", "edge"}`.
struct Attribute {
  Attribute(int number) : held(std::int64_t{number}) {}
  Attribute(std::int64_t number) : held(number) {}
  Attribute(double number) : held(number) {}
  Attribute(const char* text) : held(std::string(text)) {}
  Attribute(std::string text) : held(std::move(text)) {}
  Attribute(Type type) : held(std::string(type_name(type))) {}
  Attribute(Integers list) : held(std::move(list)) {}
  Attribute(std::initializer_list<int> list) : held(Integers(list.begin(), list.end())) {}
  Attribute(std::vector<double> list) : held(std::move(list)) {}
  Attribute(std::initializer_list<double> list) : held(std::vector<double>(list)) {}
  Attribute(std::vector<std::string> list) : held(std::move(list)) {}
  Attribute(Memory tensor) : held(std::move(tensor)) {}

  std::variant<std::int64_t, double, std::string, Integers, std::vector<double>, std::vector<std::string>, Memory> held;
};
using Attributes = std::map<std::string, Attribute>;

/// Records a network, for Engine::compile. Each call is checked at once, and throws Error if a shape, a type or an
/// attribute is wrong. Copies refer to the same network, which one thread at a time may build.
class MARQUET_API Builder {
 public:
  Builder();

  /// An axis that has a name in `symbols`, or an extent of -1, may change from run to run. Calls are checked at the
  /// extent given for it, or at 480 for -1.
  Value input(const std::string& name, const Layout& layout, const std::vector<std::string>& symbols = {});
  /// Copies the elements.
  Value constant(const Memory& contents);
  template <class T>
  Value constant(Integers shape, const std::vector<T>& elements) {
    auto* data = const_cast<T*>(elements.data());
    return constant(Memory::borrow({type_of(T{}), std::move(shape)}, data, elements.size() * sizeof(T)));
  }
  void output(const std::string& name, const Value& value, Format format = Format::plain, Integers pad_before = {},
              Integers pad_after = {});

  /// A tensor that each network keeps between its runs, and what it holds at the next run.
  Value state(const std::string& name, const Memory& initial);
  void assign(const Value& state, const Value& next);

  /// Any operator: ONNX's by its own name ("ReduceSum"), and Marquet's or else ONNX's in lower case ("reduce_sum").
  Value op(std::string_view name, const Arguments& inputs, const Attributes& attributes = {});
  Values op(std::string_view name, const Arguments& inputs, const Attributes& attributes, int outputs);

  /// Runs only the branch that a one-element boolean picks. Each function is called once, now, to record its branch.
  Values condition(const Value& predicate, const std::function<Values()>& then,
                   const std::function<Values()>& otherwise);
  /// Runs `body` `count` times, or for as long as `keep_going` holds of the carried values. The body returns the next
  /// carried values, then any values to collect. The result is the last carried values, then those, stacked.
  using Body = std::function<Values(const Value& iteration, const Values& carried)>;
  Values loop(const Argument& count, const Values& carried, const Body& body,
              const std::function<Value(const Values& carried)>& keep_going = {});

  /// The value with this name.
  Value operator[](std::string_view name) const;
  /// Writes the network as an ONNX file. Operators that ONNX lacks are in the domain "marquet".
  void save(const std::string& path) const;

  const Value::Recording& recording() const { return *recording_; }

 private:
  friend class Value;
  explicit Builder(std::shared_ptr<Value::Recording> recording) : recording_(std::move(recording)) {}
  int number_of(const Value& value) const;
  std::vector<int> numbers_of(const Values& values) const;
  std::vector<int> numbers_of(const Arguments& arguments);
  Values values_of(const std::vector<int>& numbers) const;
  Arguments parameters_of(const Quantization& quantization, Type type);

  std::shared_ptr<Value::Recording> recording_;
};

/// Builder::op, on the builder of the first value among the inputs.
MARQUET_API Value op(std::string_view name, const Arguments& inputs, const Attributes& attributes = {});

}  // namespace marquet
