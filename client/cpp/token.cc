#include "client/cpp/token.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/base/errors.h"

namespace replayring::client {
namespace {

// A longer header than this would not fit gRPC's limit on metadata.
constexpr std::streamsize kMaxTokenFileBytes = 8192;

absl::StatusOr<std::string> CleanToken(absl::string_view text) {
  // One that comes from a file may have a byte order mark or a line ending.
  text = absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF"));
  // gRPC would abort the process.
  if (!std::ranges::all_of(text, absl::ascii_isgraph)) {
    return Error(Reason::kBadRequest,
                 "a token has only ASCII letters, digits and punctuation marks");
  }
  return std::string(text);
}

absl::StatusOr<std::string> ReadTokenFile(const std::string& path) {
  std::ifstream file(path);
  std::string text(kMaxTokenFileBytes + 1, 0);
  if (!file || file.read(text.data(), std::ssize(text)).bad()) {
    return Error(Reason::kBadRequest,
                 "it cannot be read: ", std::generic_category().message(errno));
  }
  if (file.gcount() > kMaxTokenFileBytes) return Error(Reason::kBadRequest, "it is too long");
  text.resize(file.gcount());
  RR_ASSIGN_OR_RETURN(std::string token, CleanToken(text));
  if (token.empty()) return Error(Reason::kBadRequest, "it is empty");
  return token;
}

// The process may change its directory later.
std::string AbsolutePath(const std::string& path) {
  std::error_code error;
  const std::string absolute = std::filesystem::absolute(path, error);
  return path.empty() || error ? path : absolute;
}

}  // namespace

Token::Token(const ClientOptions& options)
    : given_(options.token), path_(AbsolutePath(options.token_file)) {}

absl::StatusOr<std::string> Token::Get() {
  if (path_.empty()) return CleanToken(given_);
  if (!given_.empty()) return Error(Reason::kBadRequest, "give a token or a token_file, not both");
  const MutexLock lock(mutex_);
  // Reading costs little beside a call, and a file's times are too coarse to show every change.
  const absl::StatusOr<std::string> token = ReadTokenFile(path_);
  if (token.ok()) last_read_ = *token;
  // A file that is being replaced may be missing or empty for a moment.
  if (last_read_.empty()) return WithContext(token.status(), "the token file " + Quote(path_));
  return last_read_;
}

}  // namespace replayring::client
