#pragma once

// Who may make which call.

#include <array>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/base/mutex.h"

namespace replayring {

// Each may do all that those before it may.
enum class Role : uint8_t { kActor, kLearner, kAdmin };

// What a token allows. The default allows everything.
struct Grant {
  absl::Status CheckRole(Role needed, absl::string_view method) const;
  bool Covers(const std::string& table) const { return tables.empty() || tables.contains(table); }
  absl::Status CheckTable(const std::string& table) const;
  absl::Status CheckWholeDaemon() const;

  Role role = Role::kAdmin;
  // Empty for all.
  std::set<std::string> tables;
};

struct TokenLine {
  std::string token;
  Grant grant;
};

// One `ROLE TOKEN [TABLE,...]` a line. An error names the line, and never quotes it.
absl::StatusOr<std::vector<TokenLine>> ParseTokenFile(absl::string_view text);

// Of a call's `authorization`. Empty if it has none.
absl::string_view BearerToken(absl::string_view header);

// The daemon's tokens. Until it is given some, every caller may do everything. Thread-safe.
class Access {
 public:
  void SetTokens(const std::vector<TokenLine>& lines);
  // `header` is the call's `authorization`, or empty.
  absl::StatusOr<std::shared_ptr<const Grant>> Authenticate(absl::string_view header) const;

 private:
  // Digests have one length, so comparing them says nothing about that of a token.
  using Digest = std::array<unsigned char, 32>;
  struct Entry {
    Digest digest;
    Grant grant;
  };

  static Digest DigestOf(absl::string_view token);

  mutable Mutex mutex_;
  std::shared_ptr<const std::vector<Entry>> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
