#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/mutex.h"
#include "server/runtime/environment.h"
#include "server/table/table.h"

namespace replayring {

// The daemon's tables by name. Thread-safe.
class Catalog {
 public:
  // `environment` must outlive the catalog and its tables.
  explicit Catalog(const Environment& environment) : environment_(environment) {}

  // Returns the table that exists, if it has the same schema, and these options now or at first.
  absl::StatusOr<std::shared_ptr<Table>> Create(const std::string& name,
                                                const v1::TableOptions& options,
                                                const std::optional<Schema>& schema);
  // The same for a table that other shards have, unless it was dropped here since the start. A new
  // one is as they were created.
  absl::StatusOr<std::shared_ptr<Table>> CreateCopy(const v1::CreateTableRequest& copy);
  // Before the daemon serves, whatever the status: creates the tables of the configuration file,
  // and makes the changes that it has had. One that is refused is found before any is made.
  absl::Status Configure(std::span<const v1::CreateTableRequest> tables);
  absl::StatusOr<std::shared_ptr<Table>> Find(const std::string& name) const;
  // In order of name.
  std::vector<std::shared_ptr<Table>> List() const;
  // Returns the journal's number for it.
  Attempt<uint64_t> Drop(const std::shared_ptr<Table>& table, const Caller& caller);
  // The table to drop. Even if there is none, copies of it are refused from then on: the other
  // shards are dropping it too.
  absl::StatusOr<std::shared_ptr<Table>> FindToDrop(const std::string& name);
  // Takes a table from recovery.
  void Adopt(std::unique_ptr<TableState> state);

  // While the status is not OK, calls fail with it, and so do those that wait. List goes on.
  absl::Status status() const;
  void SetStatus(const absl::Status& status);

  uint32_t shard_index() const { return environment_.shard_index; }
  // The shard takes no new streams. It is kept here, since checkpoints save it with the tables.
  bool draining() const { return draining_; }
  void SetDraining(bool draining) { draining_ = draining; }

 private:
  // One that exists must be as `expected`.
  absl::StatusOr<std::shared_ptr<Table>> CreateLocked(const std::string& name,
                                                      const v1::TableInfo& expected)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::shared_ptr<Table>> FindLocked(const std::string& name) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Status ConfigureTable(const v1::CreateTableRequest& file, bool check_only)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Environment& environment_;
  mutable Mutex mutex_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::shared_ptr<Table>> tables_ ABSL_GUARDED_BY(mutex_);
  // The newest names, oldest first.
  std::deque<std::string> dropped_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> draining_ = false;
};

}  // namespace replayring
