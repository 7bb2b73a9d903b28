#include "server/service/access.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/base/errors.h"
#include "common/tensor/key.h"

namespace replayring {
namespace {

// In the order of Role.
constexpr std::array<absl::string_view, 3> kRoleNames = {"actor", "learner", "admin"};
constexpr size_t kMaxTokenBytes = 4096;

absl::string_view TakeWord(absl::string_view& line) {
  const absl::string_view word = line.substr(0, line.find_first_of(" \t"));
  line = absl::StripAsciiWhitespace(line.substr(word.size()));
  return word;
}

absl::Status CheckToken(absl::string_view token) {
  if (token.empty()) return absl::InvalidArgumentError("the token is missing");
  if (token.size() > kMaxTokenBytes || !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(absl::StrCat("a token has up to ", kMaxTokenBytes,
                                                   " ASCII letters, digits and punctuation marks"));
  }
  if (token.front() == '"' || token.front() == '\'') {
    return absl::InvalidArgumentError("write the token without quotes");
  }
  return absl::OkStatus();
}

absl::StatusOr<TokenLine> ParseLine(absl::string_view line) {
  const auto* role = std::ranges::find(kRoleNames, absl::AsciiStrToLower(TakeWord(line)));
  if (role == kRoleNames.end()) {
    return absl::InvalidArgumentError(
        "expected ROLE TOKEN [TABLE,...], where ROLE is actor, learner or admin");
  }
  TokenLine parsed{std::string(TakeWord(line)), {static_cast<Role>(role - kRoleNames.begin())}};
  RR_RETURN_IF_ERROR(CheckToken(parsed.token));
  if (line.empty()) return parsed;
  for (const absl::string_view table : absl::StrSplit(line, ',', absl::SkipWhitespace())) {
    parsed.grant.tables.emplace(absl::StripAsciiWhitespace(table));
  }
  // Taking that for no limit would allow more than was meant.
  if (parsed.grant.tables.empty()) return absl::InvalidArgumentError("the list of tables is empty");
  return parsed;
}

absl::string_view WithoutComment(absl::string_view line) {
  line = absl::StripAsciiWhitespace(line.substr(0, std::min(line.find(" #"), line.find("\t#"))));
  return absl::StartsWith(line, "#") ? "" : line;
}

}  // namespace

absl::Status Grant::CheckRole(Role needed, absl::string_view method) const {
  if (role >= needed) return absl::OkStatus();
  return Error(Reason::kForbidden, method, " needs the role ", kRoleNames[static_cast<int>(needed)],
               ", but the token has the role ", kRoleNames[static_cast<int>(role)]);
}

absl::Status Grant::CheckTable(const std::string& table) const {
  if (Covers(table)) return absl::OkStatus();
  RR_RETURN_IF_ERROR(CheckName("table name", table));
  return Error(Reason::kForbidden, "the token is limited to other tables than ", Quote(table));
}

absl::Status Grant::CheckWholeDaemon() const {
  if (tables.empty()) return absl::OkStatus();
  return Error(Reason::kForbidden, "the token is limited to tables, and the call affects them all");
}

absl::StatusOr<std::vector<TokenLine>> ParseTokenFile(absl::string_view text) {
  std::vector<TokenLine> lines;
  std::map<std::string, int> line_of_token;
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    if (WithoutComment(line).empty()) continue;
    absl::StatusOr<TokenLine> parsed = ParseLine(WithoutComment(line));
    if (parsed.ok() && !line_of_token.emplace(parsed->token, number).second) {
      parsed = absl::InvalidArgumentError(
          absl::StrCat("its token is also on line ", line_of_token[parsed->token]));
    }
    if (!parsed.ok()) return WithContext(parsed.status(), absl::StrCat("line ", number));
    lines.push_back(*std::move(parsed));
  }
  if (lines.empty()) return absl::InvalidArgumentError("it has no tokens");
  return lines;
}

Access::Digest Access::DigestOf(absl::string_view token) {
  Digest digest;
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data());
  return digest;
}

void Access::SetTokens(const std::vector<TokenLine>& lines) {
  auto entries = std::make_shared<std::vector<Entry>>();
  for (const TokenLine& line : lines) entries->push_back({DigestOf(line.token), line.grant});
  const MutexLock lock(mutex_);
  entries_ = std::move(entries);
}

absl::string_view BearerToken(absl::string_view header) {
  const bool is_bearer = absl::EqualsIgnoreCase(TakeWord(header), "Bearer");
  return is_bearer ? header : absl::string_view();
}

absl::StatusOr<std::shared_ptr<const Grant>> Access::Authenticate(absl::string_view header) const {
  static const auto& everything = *new auto(std::make_shared<const Grant>());
  std::shared_ptr<const std::vector<Entry>> entries;
  {
    const MutexLock lock(mutex_);
    entries = entries_;
  }
  if (entries == nullptr) return everything;
  const absl::string_view token = BearerToken(header);
  if (token.empty()) {
    return Error(Reason::kUnauthenticated, "the daemon needs a token, and the call has none");
  }
  const Digest digest = DigestOf(token);
  const Grant* found = nullptr;
  for (const Entry& entry : *entries) {
    if (CRYPTO_memcmp(entry.digest.data(), digest.data(), digest.size()) == 0) found = &entry.grant;
  }
  if (found == nullptr)
    return Error(Reason::kUnauthenticated, "the daemon does not know the token");
  return std::shared_ptr<const Grant>(entries, found);
}

}  // namespace replayring
