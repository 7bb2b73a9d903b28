#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace replayring {

// Why a call failed, for programs. service.proto lists each with its code.
enum class Reason : std::uint8_t {
  kBadRequest,
  kBadOptions,
  kSchemaMismatch,
  kTooLarge,
  kNotFound,
  kOptionsDiffer,
  kFenced,
  kTooMany,
  kNoRoom,
  kDropped,
  kTimeout,
  kShuttingDown,
  kRecovering,
  kShardsChanged,
  kWrongShard,
  kDraining,
  kUnauthenticated,
  kForbidden,
};

inline constexpr char kReasonTrailer[] = "replayring-reason";
inline constexpr char kShardHeader[] = "replayring-shard";

absl::string_view ReasonName(Reason reason);
std::optional<Reason> ParseReason(absl::string_view name);
std::optional<Reason> ReasonOf(const absl::Status& status);

absl::Status MakeError(Reason reason, absl::string_view message);

template <typename... Parts>
absl::Status Error(Reason reason, const Parts&... parts) {
  return MakeError(reason, absl::StrCat(parts...));
}

// The same error, with "context: " before its message.
absl::Status WithContext(const absl::Status& status, absl::string_view context);

// A user's text, quoted and escaped so that it is safe in a log or a terminal.
std::string Quote(absl::string_view text);

[[noreturn]] void InvariantBroken(const char* condition, const char* file, int line);

}  // namespace replayring

// For our own invariants, never for input. Unlike assert, it survives NDEBUG.
#define RR_CHECK(condition) \
  ((condition) ? void() : ::replayring::InvariantBroken(#condition, __FILE__, __LINE__))

#define RR_RETURN_IF_ERROR(expression)                                            \
  do {                                                                            \
    if (absl::Status rr_status = (expression); !rr_status.ok()) return rr_status; \
  } while (false)

#define RR_CONCAT_TOKENS(a, b) a##b
#define RR_CONCAT(a, b) RR_CONCAT_TOKENS(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define RR_ASSIGN_OR_RETURN(target, expression)                                             \
  auto RR_CONCAT(rr_result, __LINE__) = (expression);                                       \
  if (!RR_CONCAT(rr_result, __LINE__).ok()) return RR_CONCAT(rr_result, __LINE__).status(); \
  target = *std::move(RR_CONCAT(rr_result, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
