#include "server/cli/remote_commands.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "client/cpp/connection.h"
#include "server/cli/json.h"
#include "server/cli/stats_view.h"
#include "server/cli/text_file.h"
#include "server/service/access.h"

namespace replayring {
namespace {

// A file with one token, or else a daemon's own, of which the token that allows most is taken.
absl::StatusOr<std::string> ReadToken(const std::string& path) {
  RR_ASSIGN_OR_RETURN(std::string text, ReadTextFile(path));
  absl::StripAsciiWhitespace(&text);
  if (!text.empty() && std::ranges::none_of(text, absl::ascii_isspace)) return text;
  const absl::StatusOr<std::vector<TokenLine>> lines = ParseTokenFile(text);
  RR_RETURN_IF_ERROR(WithContext(lines.status(), Quote(path)));
  const auto power = [](const TokenLine& line) {
    return std::pair(line.grant.tables.empty(), line.grant.role);
  };
  return std::ranges::max(*lines, {}, power).token;
}

bool IsFromVariable(const char* name, const std::string& value) {
  const char* variable = std::getenv(name);
  return variable != nullptr && variable == value;
}

// A checkpoint may take this long, but a daemon that is not there should be reported at once.
constexpr absl::Duration kCheckpointTime = absl::Hours(1);

}  // namespace

absl::StatusOr<client::Client> Connect(const RemoteOptions& options) {
  client::ClientOptions client{options.token, options.timeout, options.tls.IfUsed()};
  const bool file_comes_first = options.token_file &&
                                IsFromVariable("REPLAYRING_TOKEN", options.token) &&
                                !IsFromVariable("REPLAYRING_TOKEN_FILE", *options.token_file);
  if (options.token_file && (options.token.empty() || file_comes_first)) {
    RR_ASSIGN_OR_RETURN(client.token, ReadToken(*options.token_file));
  }
  return client::Client(options.addresses, client);
}

absl::Status CheckShardsAreUp(const client::Client& client, std::optional<size_t> only) {
  RR_ASSIGN_OR_RETURN(const ShardInfos shards, client.DescribeShards());
  for (size_t i = 0; i < shards.size(); ++i) {
    if (shards[i].stats || only.value_or(i) != i) continue;
    return absl::UnavailableError(
        absl::StrCat("shard ", i, ", at ", Quote(shards[i].address), ", is away"));
  }
  return absl::OkStatus();
}

absl::Status PrintStats(const client::Client& client, bool as_json,
                        std::optional<absl::Duration> interval) {
  RR_ASSIGN_OR_RETURN(ShardInfos before, client.DescribeShards());
  if (!interval) {
    std::cout << (as_json ? JsonStats(SumTables(before), before) + "\n" : ShowTotals(before));
    return absl::OkStatus();
  }
  const bool redraws = !as_json && isatty(STDOUT_FILENO) != 0;
  for (absl::Time then = absl::Now(); std::cout.flush();) {
    absl::SleepFor(*interval);
    absl::StatusOr<ShardInfos> after = client.DescribeShards();
    if (client::IsAbsence(after.status())) {
      after = before;
      for (client::ShardInfo& shard : *after) shard.stats.reset();
    }
    RR_RETURN_IF_ERROR(after.status());
    const absl::Time now = absl::Now();
    const double seconds = absl::ToDoubleSeconds(now - std::exchange(then, now));
    std::cout << (redraws ? "\x1b[H\x1b[J" : "")
              << (as_json ? JsonStats(SumTables(*after), *after)
                          : ShowRates(before, *after, seconds))
              << '\n';
    before = *std::move(after);
  }
  return absl::OkStatus();
}

absl::Status TakeCheckpoint(const client::Client& client) {
  RR_RETURN_IF_ERROR(CheckShardsAreUp(client));
  RR_RETURN_IF_ERROR(client.Checkpoint(kCheckpointTime));
  std::cout << "the checkpoint is on disk\n";
  return absl::OkStatus();
}

absl::Status DrainShard(const client::Client& client, size_t shard, bool draining) {
  RR_RETURN_IF_ERROR(CheckShardsAreUp(client, shard));
  RR_RETURN_IF_ERROR(client.Drain(shard, draining, kCheckpointTime));
  std::cout << "shard " << shard
            << (draining ? " takes no new streams\n" : " takes new streams again\n");
  return absl::OkStatus();
}

}  // namespace replayring
