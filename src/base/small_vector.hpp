#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/ints.hpp"

namespace regrad {

/// A std::vector of plain values that allocates only when it outgrows `kInline` of them. Moving one
/// may move its elements.
template <class T, uint32_t kInline>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  SmallVector() {}  // with `= default`, `{}` would zero the storage
  explicit SmallVector(size_t count, T value = {}) { resize(count, value); }
  template <std::forward_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    assign(first, last);
  }
  SmallVector(std::initializer_list<T> list) { assign(list.begin(), list.end()); }
  SmallVector(const std::vector<T>& list) { assign(list.begin(), list.end()); }
  SmallVector(const SmallVector& other) { assign(other.begin(), other.end()); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { release(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) assign(other.begin(), other.end());
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this == &other) return *this;
    release();
    take(other);
    return *this;
  }
  operator std::vector<T>() const { return {begin(), end()}; }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  auto rbegin() const { return std::reverse_iterator(end()); }
  auto rend() const { return std::reverse_iterator(begin()); }

  T& operator[](size_t i) { return data_[asserted(i)]; }
  const T& operator[](size_t i) const { return data_[asserted(i)]; }
  T& at(size_t i) { return data_[checked(i)]; }
  const T& at(size_t i) const { return data_[checked(i)]; }
  T& front() { return (*this)[0]; }
  const T& front() const { return (*this)[0]; }
  T& back() { return (*this)[size() - 1]; }
  const T& back() const { return (*this)[size() - 1]; }

  void reserve(size_t count) {
    if (count > capacity_) grow(count);
  }
  void clear() { size_ = 0; }
  void resize(size_t count, T value = {}) {
    reserve(count);
    for (size_t i = size_; i < count; ++i) std::construct_at(data_ + i, value);
    size_ = static_cast<uint32_t>(count);
  }
  void assign(size_t count, T value) {
    clear();
    resize(count, value);
  }
  template <std::forward_iterator Iterator>
  void assign(Iterator first, Iterator last) {
    const auto count = static_cast<size_t>(std::distance(first, last));
    reserve(count);
    for (T* to = data_; first != last; ++first) std::construct_at(to++, *first);
    size_ = static_cast<uint32_t>(count);
  }

  void push_back(T value) {
    reserve(size() + 1);
    std::construct_at(data_ + size_++, value);
  }
  template <class... Args>
  T& emplace_back(Args&&... args) {
    push_back(T(std::forward<Args>(args)...));
    return back();
  }
  void pop_back() { size_ = static_cast<uint32_t>(asserted(size() - 1)); }

  /// The range must not be of this vector.
  template <std::forward_iterator Iterator>
  T* insert(const T* place, Iterator first, Iterator last) {
    T* gap = open(place, std::distance(first, last));
    std::copy(first, last, gap);
    return gap;
  }
  T* insert(const T* place, std::initializer_list<T> list) {
    return insert(place, list.begin(), list.end());
  }
  T* insert(const T* place, size_t count, T value) {
    T* gap = open(place, count);
    std::fill_n(gap, count, value);
    return gap;
  }
  T* insert(const T* place, T value) { return insert(place, 1, value); }

  T* erase(const T* first, const T* last) {
    T* gap = data_ + (first - data_);
    resize(std::copy(last, std::as_const(*this).end(), gap) - data_);
    return gap;
  }
  T* erase(const T* place) { return erase(place, place + 1); }
  template <class Predicate>
  void eraseIf(Predicate predicate) {
    erase(std::remove_if(begin(), end(), predicate), end());
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return std::ranges::equal(a, b);
  }

 private:
  size_t checked(size_t i) const {
    if (i >= size_) throw std::out_of_range("an index is past the end of a list");
    return i;
  }
  size_t asserted(size_t i) const {
#ifdef _GLIBCXX_ASSERTIONS
    if (i >= size_) std::abort();
#endif
    return i;
  }

  bool isInline() const { return data_ == inline_; }
  void release() {
    if (!isInline()) std::allocator<T>().deallocate(data_, capacity_);
  }

  void take(SmallVector& other) {
    data_ = other.isInline() ? inline_ : other.data_;
    if (other.isInline()) {
      for (uint32_t i = 0; i < other.size_; ++i) std::construct_at(inline_ + i, other.data_[i]);
    }
    other.data_ = other.inline_;
    size_ = std::exchange(other.size_, 0);
    capacity_ = std::exchange(other.capacity_, kInline);
  }

  [[gnu::noinline]] void grow(size_t count) {
    if (count > UINT32_MAX / 2) throw std::length_error("a list is too long");
    const size_t capacity = std::max<size_t>(count, 2 * size_t{capacity_});
    T* larger = std::allocator<T>().allocate(capacity);
    std::uninitialized_copy(begin(), end(), larger);
    release();
    data_ = larger;
    capacity_ = static_cast<uint32_t>(capacity);
  }

  T* open(const T* place, size_t count) {
    const size_t at = place - data_;
    resize(size() + count);
    std::copy_backward(data_ + at, end() - count, end());
    return data_ + at;
  }

  T* data_ = inline_;
  uint32_t size_ = 0;
  uint32_t capacity_ = kInline;
  union {
    T inline_[kInline];  // the union leaves it unset
  };
};

/// result[i] = list[order[i]].
template <class T, uint32_t kInline>
SmallVector<T, kInline> permuted(const SmallVector<T, kInline>& list, const Ints& order) {
  SmallVector<T, kInline> result;
  for (const int64_t from : order) result.push_back(list[from]);
  return result;
}

}  // namespace regrad
