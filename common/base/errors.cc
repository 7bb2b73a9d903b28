#include "common/base/errors.h"

#include <cstdio>
#include <cstdlib>

#include "absl/strings/cord.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"

namespace replayring {
namespace {

struct ReasonInfo {
  const char* name;
  absl::StatusCode code;
};

// In the order of Reason.
constexpr ReasonInfo kReasons[] = {
    {"BAD_REQUEST", absl::StatusCode::kInvalidArgument},
    {"BAD_OPTIONS", absl::StatusCode::kInvalidArgument},
    {"SCHEMA_MISMATCH", absl::StatusCode::kInvalidArgument},
    {"TOO_LARGE", absl::StatusCode::kInvalidArgument},
    {"NOT_FOUND", absl::StatusCode::kNotFound},
    {"OPTIONS_DIFFER", absl::StatusCode::kAlreadyExists},
    {"FENCED", absl::StatusCode::kFailedPrecondition},
    {"TOO_MANY", absl::StatusCode::kResourceExhausted},
    {"NO_ROOM", absl::StatusCode::kResourceExhausted},
    {"DROPPED", absl::StatusCode::kAborted},
    {"TIMEOUT", absl::StatusCode::kDeadlineExceeded},
    {"SHUTTING_DOWN", absl::StatusCode::kUnavailable},
    {"RECOVERING", absl::StatusCode::kUnavailable},
    {"SHARDS_CHANGED", absl::StatusCode::kFailedPrecondition},
    {"WRONG_SHARD", absl::StatusCode::kInvalidArgument},
    {"DRAINING", absl::StatusCode::kFailedPrecondition},
    {"UNAUTHENTICATED", absl::StatusCode::kUnauthenticated},
    {"FORBIDDEN", absl::StatusCode::kPermissionDenied},
};

}  // namespace

absl::string_view ReasonName(Reason reason) { return kReasons[static_cast<int>(reason)].name; }

std::optional<Reason> ParseReason(absl::string_view name) {
  for (const ReasonInfo& info : kReasons) {
    if (name == info.name) return static_cast<Reason>(&info - kReasons);
  }
  return std::nullopt;
}

std::optional<Reason> ReasonOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kReasonTrailer);
  return payload ? ParseReason(std::string(*payload)) : std::nullopt;
}

absl::Status MakeError(Reason reason, absl::string_view message) {
  absl::Status status(kReasons[static_cast<int>(reason)].code, message);
  status.SetPayload(kReasonTrailer, absl::Cord(ReasonName(reason)));
  return status;
}

absl::Status WithContext(const absl::Status& status, absl::string_view context) {
  if (status.ok()) return status;
  const std::string message = absl::StrCat(context, ": ", status.message());
  const std::optional<Reason> reason = ReasonOf(status);
  return reason ? MakeError(*reason, message) : absl::Status(status.code(), message);
}

std::string Quote(absl::string_view text) {
  std::string escaped = absl::Utf8SafeCEscape(text);
  // It leaves the C1 controls, which terminals obey too.
  for (size_t i = 0; (i = escaped.find('\xC2', i)) != std::string::npos; ++i) {
    const auto code = static_cast<unsigned char>(escaped[i + 1]);
    if (code >= 0x80 && code < 0xA0) escaped.replace(i, 2, absl::StrCat("\\u00", absl::Hex(code)));
  }
  return absl::StrCat("\"", absl::StrReplaceAll(escaped, {{"\\'", "'"}}), "\"");
}

void InvariantBroken(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "%s:%d: broken invariant: %s\n", file, line, condition);
  std::abort();
}

}  // namespace replayring
