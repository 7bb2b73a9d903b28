#include "server/cli/serve.h"

#include <spdlog/spdlog.h>

#include <iostream>

#include "absl/time/clock.h"
#include "server/cli/process.h"
#include "server/persistence/persistence.h"
#include "server/table/units.h"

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

absl::StatusOr<Holdings> Recover(Folder& folder, Log& log, Daemon& daemon,
                                 const StopRequest& stop) {
  const absl::Time started = absl::Now();
  RR_ASSIGN_OR_RETURN(const auto files, folder.List());
  uint64_t bytes = 0;
  for (const auto& [name, size] : files) bytes += size;
  const HugePageHeap heap(std::min<uint64_t>(bytes, daemon.environment.pool.budget().limit()));
  absl::StatusOr<SurveyResult> result =
      RecoverAndResume(folder, log, daemon.environment, daemon.catalog, daemon.parameters,
                       ReportRecovery(daemon, stop));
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
  spdlog::info("data folder {}: recovered {} records in {:.1f} s", Quote(folder.PathOf("")),
               records, absl::ToDoubleSeconds(absl::Now() - started));
  return std::move(result->holdings);
}

}  // namespace

absl::Status RunDaemon(const ServeOptions& options) {
  const StopRequest stop(options.stop_with_stdin);
  Environment environment = MakeEnvironment(options.memory_limit);
  std::unique_ptr<Folder> folder;
  std::optional<Log> log;
  if (options.data_dir) {
    RR_ASSIGN_OR_RETURN(folder, OpenFolder(*options.data_dir, /*create=*/true));
    environment.journal = &log.emplace(*folder, environment);
  }
  Daemon daemon(environment);
  std::optional<Persistence> persistence;
  daemon.SetStatus(Error(Reason::kRecovering, "the daemon is starting"));
  RR_ASSIGN_OR_RETURN(std::unique_ptr<Server> server, Server::Start(options.server, daemon));
  if (log) {
    absl::StatusOr<Holdings> holdings = Recover(*folder, *log, daemon, stop);
    if (!holdings.ok())
      return absl::IsCancelled(holdings.status()) ? absl::OkStatus() : holdings.status();
    daemon.persistence = &persistence.emplace(
        *log, Checkpointer(*folder, *log, daemon.catalog, daemon.parameters, *std::move(holdings)),
        environment, options.checkpoint_interval);
  } else {
    spdlog::info("memory only: without --data-dir, records are lost when the daemon stops");
  }
  spdlog::info("the memory limit is {}", FormatBytes(environment.pool.budget().limit()));
  daemon.SetStatus(absl::OkStatus());
  server->SetReady();
  for (const std::string& address : server->addresses()) {
    std::cout << "listening on " << address << '\n' << std::flush;
  }

  stop.Await();
  spdlog::info("stopping");
  server.reset();
  return persistence ? persistence->Shutdown() : absl::OkStatus();
}

}  // namespace replayring
