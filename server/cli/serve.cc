#include "server/cli/serve.h"

#include <spdlog/spdlog.h>

#include <iostream>
#include <map>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "common/base/units.h"
#include "server/cli/process.h"
#include "server/cli/table_settings.h"
#include "server/persistence/persistence.h"
#include "server/runtime/executor.h"
#include "server/service/shared_buffers.h"
#include "server/table/leasing.h"
#include "server/transport/server.h"

namespace replayring {
namespace {

// Keeps the log and the daemon's callers informed, and gives up if the daemon is to stop.
Progress ReportRecovery(Daemon& daemon, const StopRequest& stop) {
  constexpr uint64_t kStepBytes = uint64_t{16} << 20;
  return [&, log = LogProgress("recovering"), next = uint64_t{0}](uint64_t done,
                                                                  uint64_t total) mutable {
    if (done < next) return absl::OkStatus();
    next = done + kStepBytes;
    daemon.SetStatus(Error(Reason::kRecovering, "the daemon is recovering its data: ",
                           FormatBytes(done), " of ", FormatBytes(total), " are read"));
    return stop.HasCome() ? absl::CancelledError() : log(done, total);
  };
}

absl::StatusOr<Holdings> Recover(Log& log, Daemon& daemon, const StopRequest& stop) {
  const absl::Time started = absl::Now();
  absl::StatusOr<ScanResult> result = RecoverAndResume(
      log, daemon.environment, daemon.catalog, daemon.parameters, ReportRecovery(daemon, stop));
  if (absl::IsDataLoss(result.status())) {
    return absl::DataLossError(absl::StrCat(
        result.status().message(),
        ". Nothing was changed. `replayring salvage` copies what is intact to a new folder."));
  }
  if (!result.ok()) return result.status();
  if (result->torn_bytes > 0) {
    spdlog::info("cut off {} that a crash left unfinished", FormatBytes(result->torn_bytes));
  }
  int64_t records = 0;
  for (const auto& table : daemon.catalog.List()) records += table->Stats().size();
  spdlog::info("data folder {}: recovered {} records in {:.1f} s", Quote(log.folder().PathOf("")),
               records, absl::ToDoubleSeconds(absl::Now() - started));
  return std::move(result->holdings);
}

absl::Status CheckShards(const ServeOptions& options) {
  const std::vector<std::string>& shards = options.shards;
  if (shards.size() > 1 && !options.shard_index)
    return absl::InvalidArgumentError("--shards needs --shard-index");
  const uint32_t index = options.shard_index.value_or(0);
  if (std::max<size_t>(shards.size(), index + size_t{1}) > kMaxShards) {
    return absl::InvalidArgumentError(absl::StrCat("the limit is ", kMaxShards, " shards"));
  }
  if (!shards.empty() && index >= shards.size()) {
    return absl::InvalidArgumentError(absl::StrCat("--shard-index is ", index,
                                                   ", but --shards lists only ", shards.size(),
                                                   ", which count from 0"));
  }
  return CheckShardAddresses(shards);
}

absl::Status ConfigureTables(const std::vector<v1::CreateTableRequest>& tables, Catalog& catalog) {
  std::map<std::string, std::string> before;
  for (const auto& table : catalog.List()) before[table->name()] = WriteTable(table->Describe());
  const absl::Status status =
      WithContext(catalog.Configure(tables), "cannot apply the configuration");
  for (const auto& table : catalog.List()) {
    if (before.contains(table->name()) && before[table->name()] != WriteTable(table->Describe()))
      spdlog::info("the configuration has changed table {}", Quote(table->name()));
  }
  // The catalog words its advice for Python, and a file has no way to allow evicting.
  constexpr char kAdvice[] = "`replayring table alter --evict`, after a start with the old file";
  return {status.code(), absl::StrReplaceAll(status.message(), {{"evict=True", kAdvice}})};
}

}  // namespace

absl::Status CheckShardAddresses(const std::vector<std::string>& shards) {
  std::set<std::string> seen;
  for (const std::string& address : shards) {
    int port = 0;
    const bool has_port = address.find(':') != std::string::npos &&
                          absl::SimpleAtoi(address.substr(address.rfind(':') + 1), &port) &&
                          port > 0 && port < 65536;
    if (!has_port && !absl::StartsWith(address, "unix:")) {
      return absl::InvalidArgumentError("--shards needs HOST:PORT or unix:PATH, not " +
                                        Quote(address));
    }
    if (!seen.insert(address).second)
      return absl::InvalidArgumentError("--shards lists " + Quote(address) + " twice");
  }
  return absl::OkStatus();
}

Server::Options ServerOptions(const ListenOptions& options, const Secrets& secrets) {
  return {options.listen, options.health_listen, options.metrics_listen, secrets.certificates(),
          options.allow_insecure || options.secrets.tokens || options.secrets.tls_client_ca};
}

void ServeUntilStopped(Server& server, Secrets& secrets, const Environment& environment,
                       const StopRequest& stop) {
  server.SetReady();
  for (const std::string& line : server.announcements()) std::cout << line << '\n';
  std::cout.flush();

  // Seldom, since the next large messages have to fault their pages in again.
  constexpr int64_t kSecondsBetweenReleases = 30;
  for (int64_t second = 1; !stop.Wait(absl::Seconds(1)); ++second) {
    secrets.Reload();
    server.Refresh();
    const bool is_near_limit = ResidentBytes() > environment.pool.budget().limit();
    if (is_near_limit || second % kSecondsBetweenReleases == 0) ReleaseFreeMemory(environment.pool);
  }
  spdlog::info("stopping");
}

absl::Status RunDaemon(const ServeOptions& options) {
  RR_RETURN_IF_ERROR(CheckShards(options));
  if (absl::StartsWith(options.data_dir.value_or(""), "~")) {
    return absl::InvalidArgumentError("--data-dir starts with ~, which only a shell expands");
  }
  const StopRequest stop(options.stop_with_stdin);
  Environment environment = MakeEnvironment(options.memory_limit);
  environment.shard_index = options.shard_index.value_or(0);
  environment.tracks_ages = options.metrics_listen.has_value();
  std::unique_ptr<Folder> folder;
  std::optional<Log> log;
  if (options.data_dir) {
    RR_ASSIGN_OR_RETURN(folder, OpenFolder(*options.data_dir, /*create=*/true));
    environment.journal = &log.emplace(*folder, environment);
  }
  Daemon daemon(environment, options.shards);
  Executor alarms(1);
  environment.set_alarm = [&](const std::string& name, int64_t micros) {
    alarms.PostAt(Executor::Clock::now() + std::chrono::microseconds(micros), [&daemon, name] {
      if (const auto table = daemon.catalog.Find(name); table.ok()) ExpireLeases(**table);
    });
  };
  Secrets secrets(options.secrets, daemon.access);
  RR_RETURN_IF_ERROR(secrets.Load());
  SharedBuffers shared_buffers(environment, daemon.connections);
  daemon.shared_buffers = &shared_buffers;
  std::optional<Persistence> persistence;
  daemon.SetStatus(Error(Reason::kRecovering, "the daemon is starting"));
  RR_ASSIGN_OR_RETURN(std::unique_ptr<Server> server,
                      Server::Start(ServerOptions(options, secrets), daemon));
  if (log) {
    absl::StatusOr<Holdings> holdings = Recover(*log, daemon, stop);
    if (!holdings.ok())
      return absl::IsCancelled(holdings.status()) ? absl::OkStatus() : holdings.status();
    daemon.persistence = &persistence.emplace(
        *log, Checkpointer(*log, daemon.catalog, daemon.parameters, *std::move(holdings)),
        environment, options.checkpoint_interval);
  } else {
    spdlog::info("memory only: without --data-dir, records are lost when the daemon stops");
  }
  spdlog::info("the memory limit is {}", FormatBytes(environment.pool.budget().limit()));
  RR_RETURN_IF_ERROR(ConfigureTables(options.tables, daemon.catalog));
  daemon.SetStatus(absl::OkStatus());
  for (const auto& table : daemon.catalog.List()) ExpireLeases(*table);
  ServeUntilStopped(*server, secrets, environment, stop);
  server.reset();
  alarms.Stop();
  return persistence ? persistence->Shutdown() : absl::OkStatus();
}

}  // namespace replayring
