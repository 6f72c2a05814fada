#include "fit/read_ahead.hpp"

#include <utility>

namespace regrad {

ReadAhead::~ReadAhead() {
  if (!thread_.joinable()) return;
  drop();
  post({});
  thread_.join();
}

void ReadAhead::begin(std::function<Tensors()> read) {
  drop();
  if (!thread_.joinable()) {
    thread_ = std::thread([this] {
      for (uint32_t seen = 0;; ++seen) {
        posted_.wait(seen);
        std::packaged_task<Tensors()> task = std::exchange(task_, {});
        if (!task.valid()) return;
        task();
      }
    });
  }
  std::packaged_task<Tensors()> task(std::move(read));
  result_ = task.get_future();
  post(std::move(task));
}

void ReadAhead::drop() {
  if (hasBegun()) std::exchange(result_, {}).wait();
}

void ReadAhead::post(std::packaged_task<Tensors()> task) {
  task_ = std::move(task);
  ++posted_;
  posted_.notify_one();
}

}  // namespace regrad
