#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "server/runtime/journal.h"
#include "server/runtime/step_lock.h"
#include "server/runtime/turns.h"
#include "server/table/forecast.h"
#include "server/table/table_state.h"

namespace replayring {

// A TableState behind one lock. Thread-safe. The calls that move records have files of their own:
// writing.h, sampling.h, reading.h and updating.h. So do changing.h, episodes.h and leasing.h.
//
// A call that fails has changed nothing. One that returns a number is durable once the journal's
// events up to that one are.
class Table {
 public:
  // The only way to the state.
  class Lock : public StepLock {
   public:
    explicit Lock(Table& table) : StepLock(table.mutex_), table_(table) {}

    TableState& operator*() const { return *table_.state_; }
    TableState* operator->() const { return table_.state_.get(); }

    const Environment& environment() const { return table_.environment_; }
    // Not OK once the table is dropped, or while the daemon does not serve.
    const absl::Status& retired() const { return table_.retired_; }
    // The same, and NO_ROOM if the journal takes no change.
    absl::Status AdmitChange() const;

    // Writes that copy outside the lock, and long samples and reads, share their turns. Updates,
    // clearing, dropping and the last step of a change have theirs alone. A short sample or read
    // needs none.
    Attempt<Turns::Turn> TakeTurn(Turns::Kind kind, const Caller& caller) const {
      return table_.turns_.Take(kind, caller);
    }

    // Changes to the definition take theirs one after another, from the first step to the last.
    Attempt<Turns::Turn> TakeTurnToChange(const Caller& caller) const {
      return table_.changes_.Take(Turns::Kind::kExclusive, caller);
    }

    // Applies an event that has been checked, gives it to the journal, and returns its number.
    uint64_t Commit(disk::Event event, const StagedRows* rows = nullptr, Rope patch = {}) const;
    // Evicts down to the table's limits, and logs the evictions that recovery would not repeat.
    uint64_t CommitEvictions() const;
    // The journal's number for its creation, its schema or its definition, whichever came last.
    uint64_t defined() const { return table_.defined_; }
    // Frees what events have taken out of the table, without the lock.
    void FreeDiscarded();
    void CountRefusedWrite() const { ++table_.writes_refused_; }

   private:
    Table& table_;
  };

  Table(std::unique_ptr<TableState> state, const Environment& environment);

  uint64_t id() const { return state_->id; }
  const std::string& name() const { return state_->name; }
  const Environment& environment() const { return environment_; }

  std::shared_ptr<const Definition> definition() { return Lock(*this)->definition(); }
  // Null until one is proposed.
  std::shared_ptr<const TableSchema> schema() { return Lock(*this)->store.schema(); }
  // Takes `schema` unless the table has one, and returns the one that it has now.
  absl::StatusOr<std::shared_ptr<const TableSchema>> ProposeSchema(const Schema& schema);
  uint64_t defined() { return Lock(*this).defined(); }

  v1::TableInfo Describe() { return definition()->Describe(name()); }
  std::vector<v1::StreamInfo> ListStreams();
  std::vector<bool> Holds(const std::vector<std::string>& streams);
  v1::TableStats Stats();
  absl::StatusOr<v1::Offer> Offer(const std::string& view);
  // By view.
  std::map<std::string, AgeHistogram> SampledAges();

  Attempt<uint64_t> Clear(const Caller& caller);
  Attempt<uint64_t> DropStream(const std::string& stream, const Caller& caller);
  absl::StatusOr<uint64_t> EndStreams();
  // The first is quick. The second then frees the records, since an idle writer may keep a dropped
  // table alive for a long time.
  Attempt<uint64_t> Drop(const Caller& caller);
  void Empty();
  // Fails all later calls, and those that wait, with `why`. OK undoes that.
  void Retire(absl::Status why);

  // For a checkpoint, even once the table is retired. The result has the journal's events so far.
  disk::Checkpoint::Table Save(const Journal& journal, TableState::Changes& changes);

  // For a call that has waited, and will not try again.
  void Unpark(const Waiter& waiter);

  absl::Status NoStream(const std::string& stream) const;

 private:
  const Environment& environment_;
  StepMutex mutex_;
  // Its const members may be read without the lock.
  const std::unique_ptr<TableState> state_;
  Turns turns_;
  Turns changes_;
  Forecast forecast_;
  absl::Status retired_;
  uint64_t defined_;
  int64_t writes_refused_ = 0;
};

}  // namespace replayring
