#include "server/table/catalog.h"

#include <algorithm>
#include <utility>

#include "common/base/limits.h"
#include "server/schema/options.h"

namespace replayring {

absl::Status CheckSameTable(Table& table, const v1::TableOptions& options,
                            const std::optional<Schema>& schema) {
  RR_ASSIGN_OR_RETURN(const v1::TableOptions normalized, NormalizeOptions(options));
  std::string difference = DescribeDifferences(table.options(), normalized);
  if (const auto actual = table.schema(); difference.empty() && schema && actual != nullptr) {
    difference = std::string(WithContext(actual->declared.CheckSame(*schema), "schema").message());
  }
  if (difference.empty()) return absl::OkStatus();
  return Error(Reason::kOptionsDiffer, "table ", Quote(table.name()),
               " exists with other options: ", difference);
}

absl::StatusOr<std::shared_ptr<Table>> Catalog::Create(const std::string& name,
                                                       const v1::TableOptions& options,
                                                       const std::optional<Schema>& schema) {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(status_);
  return CreateLocked(name, options, schema);
}

absl::Status Catalog::Configure(const std::string& name, const v1::TableOptions& options,
                                const std::optional<Schema>& schema) {
  const MutexLock lock(mutex_);
  return CreateLocked(name, options, schema).status();
}

absl::StatusOr<std::shared_ptr<Table>> Catalog::CreateCopy(const std::string& name,
                                                           const v1::TableOptions& options,
                                                           const std::optional<Schema>& schema) {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(status_);
  if (!tables_.contains(name) && std::ranges::count(dropped_, name) > 0) {
    return Error(Reason::kNotFound, "table ", Quote(name), " was dropped");
  }
  return CreateLocked(name, options, schema);
}

absl::StatusOr<std::shared_ptr<Table>> Catalog::CreateLocked(const std::string& name,
                                                             const v1::TableOptions& options,
                                                             const std::optional<Schema>& schema) {
  RR_RETURN_IF_ERROR(CheckName("table name", name));
  RR_ASSIGN_OR_RETURN(const v1::TableOptions normalized, NormalizeOptions(options));
  if (const auto found = tables_.find(name); found != tables_.end()) {
    Table& table = *found->second;
    RR_RETURN_IF_ERROR(CheckSameTable(table, normalized, std::nullopt));
    if (schema) RR_RETURN_IF_ERROR(table.ProposeSchema(*schema).status());
    RR_RETURN_IF_ERROR(CheckSameTable(table, normalized, schema));
    return found->second;
  }
  if (tables_.size() >= kMaxTables) {
    return Error(Reason::kTooMany, "the daemon has ", kMaxTables, " tables, which is the limit");
  }
  if (schema) RR_RETURN_IF_ERROR(TableSchema::Create(*schema, normalized).status());
  uint64_t id = 0;
  if (Journal* journal = environment_.journal) {
    RR_RETURN_IF_ERROR(journal->AdmitChange());
    disk::Event event;
    event.mutable_create()->set_name(name);
    *event.mutable_create()->mutable_options() = normalized;
    id = journal->Append(std::move(event), {});
  }
  auto table = std::make_shared<Table>(
      std::make_unique<TableState>(id, name, normalized, environment_), environment_);
  if (schema) RR_CHECK(table->ProposeSchema(*schema).ok());
  tables_[name] = table;
  return table;
}

absl::StatusOr<std::shared_ptr<Table>> Catalog::FindLocked(const std::string& name) const {
  RR_RETURN_IF_ERROR(status_);
  if (const auto found = tables_.find(name); found != tables_.end()) return found->second;
  RR_RETURN_IF_ERROR(CheckName("table name", name));
  return Error(Reason::kNotFound, "there is no table ", Quote(name));
}

absl::StatusOr<std::shared_ptr<Table>> Catalog::Find(const std::string& name) const {
  const MutexLock lock(mutex_);
  return FindLocked(name);
}

std::vector<std::shared_ptr<Table>> Catalog::List() const {
  const MutexLock lock(mutex_);
  std::vector<std::shared_ptr<Table>> tables;
  tables.reserve(tables_.size());
  for (const auto& [name, table] : tables_) tables.push_back(table);
  return tables;
}

absl::StatusOr<std::shared_ptr<Table>> Catalog::FindToDrop(const std::string& name) {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(CheckName("table name", name));
  if (dropped_.size() == kMaxTables) dropped_.pop_front();
  dropped_.push_back(name);
  return FindLocked(name);
}

Attempt<uint64_t> Catalog::Drop(const std::shared_ptr<Table>& table, const Caller& caller) {
  uint64_t event = 0;
  {
    // The journal must have the drop before any creation of a table with the same name.
    const MutexLock lock(mutex_);
    RR_ASSIGN_OR_WAIT(event, table->Drop(caller));
    tables_.erase(table->name());
  }
  table->Empty();
  return event;
}

void Catalog::Adopt(std::unique_ptr<TableState> state) {
  const auto table = std::make_shared<Table>(std::move(state), environment_);
  const MutexLock lock(mutex_);
  tables_[table->name()] = table;
}

absl::Status Catalog::status() const {
  const MutexLock lock(mutex_);
  return status_;
}

void Catalog::SetStatus(const absl::Status& status) {
  const MutexLock lock(mutex_);
  status_ = status;
  for (const auto& [name, table] : tables_) table->Retire(status);
}

}  // namespace replayring
