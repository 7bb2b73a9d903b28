#pragma once

#include <utility>
#include <vector>

#include "common/base/mutex.h"
#include "server/runtime/executor.h"

namespace replayring {

// Runs the tasks of one call one at a time and in order, so that the call needs no lock, and no
// thread waits for it. Thread-safe. Each task must keep the strand's owner alive.
class Strand {
 public:
  // Runs a quick task on this thread, or else on the one that is running an earlier task.
  void Run(Executor::Task task) { Add({std::move(task), nullptr}); }
  void Post(Executor& executor, Executor::Task task) { Add({std::move(task), &executor}); }

 private:
  struct Item {
    Executor::Task task;
    // Null for any thread.
    Executor* executor;
  };

  void Add(Item item);
  // Runs `item` and those that follow it, until one belongs on another executor than `current`.
  void RunFrom(Item item, const Executor* current);

  Mutex mutex_;
  bool is_running_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<Item> queued_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
