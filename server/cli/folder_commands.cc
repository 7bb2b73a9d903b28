#include "server/cli/folder_commands.h"

#include <iostream>

#include "common/base/units.h"
#include "server/cli/process.h"
#include "server/persistence/salvage.h"

namespace replayring {
namespace {

void Print(const Inspection& inspection) {
  for (const std::string& damage : inspection.damage) std::cout << damage << '\n';
  if (inspection.torn_bytes > 0) {
    std::cout << "the last " << FormatBytes(inspection.torn_bytes)
              << " of the log were left unfinished by a crash, and are not needed\n";
  }
  for (const v1::TableStats& table : inspection.tables) {
    std::cout << "table " << Quote(table.name()) << ": kept " << table.size() << " records in "
              << table.streams() << " streams\n";
  }
}

}  // namespace

absl::Status VerifyFolder(const std::string& path) {
  RR_ASSIGN_OR_RETURN(const auto folder, OpenFolder(path, /*create=*/false));
  RR_ASSIGN_OR_RETURN(const Inspection inspection, Verify(*folder, LogProgress("verifying")));
  Print(inspection);
  if (!inspection.damage.empty()) {
    return absl::DataLossError("the folder is damaged; `replayring salvage` copies what is intact");
  }
  std::cout << "all " << FormatBytes(inspection.bytes) << " are intact\n";
  return absl::OkStatus();
}

absl::Status SalvageFolder(const std::string& path, const std::string& new_path,
                           std::optional<int64_t> memory_limit) {
  RR_ASSIGN_OR_RETURN(const auto damaged, OpenFolder(path, /*create=*/false));
  RR_ASSIGN_OR_RETURN(const auto target, OpenFolder(new_path, /*create=*/true));
  const Environment environment = MakeEnvironment(memory_limit);
  RR_ASSIGN_OR_RETURN(const Inspection inspection,
                      Salvage(*damaged, *target, environment, LogProgress("salvaging")));
  Print(inspection);
  std::cout << "start the daemon with --data-dir " << Quote(new_path) << '\n';
  return absl::OkStatus();
}

}  // namespace replayring
