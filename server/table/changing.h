#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "server/table/table.h"

namespace replayring {

// One change to a table's definition: a view that comes, goes or is altered, new limits, or new
// keys. It builds the indexes and columns that the change needs while other calls go on, and then
// makes it in one short step. Not thread-safe.
class TableChange {
 public:
  struct Request {
    // One of edits.h.
    std::function<absl::Status(disk::Definition&)> edit;
    bool may_evict = false;
    bool check_only = false;
    // If it is given, it takes the place of an edit that would evict.
    std::function<absl::Status(disk::Definition&)> edit_without_evicting;
  };

  // The table must outlive it.
  TableChange(Table& table, Request request) : table_(table), request_(std::move(request)) {}
  // Gives up a change that is still waiting.
  ~TableChange();
  TableChange(const TableChange&) = delete;
  TableChange& operator=(const TableChange&) = delete;

  // Goes on where the last attempt had to wait. Table says what its result means.
  Attempt<uint64_t> Run(const Caller& caller);

 private:
  Attempt<uint64_t> Advance(Table::Lock& lock, const Caller& caller);
  // Null if the edit changes nothing.
  absl::StatusOr<std::shared_ptr<const Definition>> Plan(const Table::Lock& lock);
  absl::Status CheckEvictions(const Table::Lock& lock, const Definition& next) const;
  // It stops early if the table gets its schema meanwhile, which cancels the preparation.
  absl::Status BuildIndexes(Table::Lock& lock) const;
  absl::Status FillColumns(Table::Lock& lock);
  Attempt<Done> Shrink(Table::Lock& lock, const Caller& caller) const;
  void End(Table::Lock& lock);

  Table& table_;
  Request request_;
  std::optional<Turns::Turn> turn_;
  std::shared_ptr<const Definition> next_;
  std::optional<DefaultColumns> columns_;
  bool has_shrunk_ = false;
};

}  // namespace replayring
