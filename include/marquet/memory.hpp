#pragma once

#include <marquet/layout.hpp>
#include <memory>

namespace marquet {

/// A buffer as the host sees it, in the order of its layout. It keeps the buffer alive.
template <class T>
class Mapping {
 public:
  Mapping(std::shared_ptr<T> elements, std::size_t size) : elements_(std::move(elements)), size_(size) {}

  T* data() const { return elements_.get(); }
  std::size_t size() const { return size_; }
  T* begin() const { return data(); }
  T* end() const { return data() + size_; }
  T& operator[](std::size_t position) const { return data()[position]; }

 private:
  std::shared_ptr<T> elements_;
  std::size_t size_;
};

/// A layout over a buffer, on the host or on a device. Copies share the buffer.
/// It also carries ONNX's two other kinds of value: a sequence of tensors, and an optional that holds nothing.
class MARQUET_API Memory {
 public:
  /// Holds nothing.
  Memory() = default;
  /// New host memory, filled with zeros. Engine::allocate gives memory on a device.
  explicit Memory(const Layout& layout);
  /// The caller's own host memory, with no copy. It must be aligned to the element size, hold `layout.bytes()`, and
  /// outlive every use; `owner` is kept for that long.
  static Memory borrow(Layout layout, void* data, std::size_t bytes, std::shared_ptr<void> owner = {});
  static Memory sequence(std::vector<Memory> items);

  explicit operator bool() const { return state_ != nullptr; }
  bool is_sequence() const;
  const std::vector<Memory>& items() const;

  const Layout& layout() const;
  /// The device that holds the buffer, such as "cuda:0". Empty for host memory.
  std::string device() const;
  /// A host pointer, a CUdeviceptr or a cl_mem.
  void* handle() const;
  /// The same buffer under another layout, which must fit in it.
  Memory view(Layout layout) const;

  /// Host memory is mapped as it is. Device memory is copied out, and back when the mapping ends unless T is const.
  template <class T>
  Mapping<T> map() const {
    require_type(type_of(T{}));
    return {std::static_pointer_cast<T>(map_bytes(!std::is_const_v<T>)), layout().bytes() / sizeof(T)};
  }
  /// The same for any element type.
  std::shared_ptr<void> map_bytes(bool writes) const;

  struct State;
  explicit Memory(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const;

 private:
  void require_type(Type type) const;

  std::shared_ptr<const State> state_;
};

}  // namespace marquet
