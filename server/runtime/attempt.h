#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "absl/status/statusor.h"
#include "common/base/errors.h"

namespace replayring {

// A call that has to wait holds no thread. It leaves a Waiter behind, and tries again when woken.
class Waiter {
 public:
  virtual ~Waiter() = default;
  // It is called under locks, so it only schedules the next attempt. That may find nothing changed.
  virtual void Wake() = 0;
};

// A quick call takes no longer than copying this many bytes: a millisecond or so.
inline constexpr size_t kQuickWorkBytes = size_t{4} << 20;

struct Caller {
  // Whether the call has to move to another thread for as much work as copying this many bytes.
  bool MustMoveFor(size_t work_bytes) const {
    return must_be_quick && work_bytes > kQuickWorkBytes;
  }

  // Null if the call is not to be woken.
  std::shared_ptr<Waiter> waiter;
  // Other calls need this thread.
  bool must_be_quick = false;
};

// Why an attempt could not finish. It has changed nothing.
struct Waiting {
  enum class Kind : uint8_t {
    // For something outside the daemon, such as records or the disk. Timeouts end this kind only.
    kCondition,
    // For other calls, which are already under way.
    kTurn,
    // For a thread on which it may run long. Nothing will wake it.
    kThread,
  };

  template <typename... Parts>
  static Waiting For(const Parts&... what) {
    return {Kind::kCondition, absl::StrCat(what...)};
  }
  static Waiting ForTurn() { return {Kind::kTurn, "other calls on the table to finish"}; }
  static Waiting ForThread() { return {Kind::kThread, "a thread"}; }

  absl::Status TimedOut() const { return Error(Reason::kTimeout, what); }

  Kind kind;
  // It follows "waiting for".
  std::string what;
};

// The result of an attempt that has none to give.
struct Done {};

// One try of a call, which is done, has failed, or is waiting.
template <typename T>
class [[nodiscard]] Attempt {
 public:
  using Unfinished = std::variant<absl::Status, Waiting>;

  // NOLINTBEGIN(google-explicit-constructor): as with StatusOr, each stands for itself.
  template <std::convertible_to<T> Value = T>
  Attempt(Value value) : value_(std::move(value)) {}
  Attempt(absl::Status error) : unfinished_(std::move(error)) {}
  Attempt(Waiting waiting) : unfinished_(std::move(waiting)) {}
  Attempt(Unfinished unfinished) : unfinished_(std::move(unfinished)) {}
  // NOLINTEND(google-explicit-constructor)

  bool is_done() const { return value_.has_value(); }
  // Null unless it is waiting.
  const Waiting* waiting() const { return std::get_if<Waiting>(&unfinished_); }

  T value() && { return *std::move(value_); }
  Unfinished unfinished() && { return std::move(unfinished_); }
  // The outcome for a caller that waits no longer.
  absl::StatusOr<T> OrTimeout() && {
    if (is_done()) return *std::move(value_);
    return waiting() != nullptr ? waiting()->TimedOut() : std::get<absl::Status>(unfinished_);
  }

 private:
  std::optional<T> value_;
  Unfinished unfinished_;
};

// Like RR_ASSIGN_OR_RETURN, for an Attempt. It passes on a wait as it does an error.
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define RR_ASSIGN_OR_WAIT(target, expression)                       \
  auto RR_CONCAT(rr_attempt, __LINE__) = (expression);              \
  if (!RR_CONCAT(rr_attempt, __LINE__).is_done())                   \
    return std::move(RR_CONCAT(rr_attempt, __LINE__)).unfinished(); \
  target = std::move(RR_CONCAT(rr_attempt, __LINE__)).value()
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace replayring
