#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "server/views/view.h"
#include "server/views/waiting_writes.h"

namespace replayring {

// The views of one store, and the writes that they hold back. It holds no lock: Table does.
class Views {
 public:
  // What has been taken out. Freeing it can take long, so it is done unlocked.
  struct Discarded {
    View::OldIndexes indexes;
    std::vector<std::unique_ptr<View>> views;
  };

  // With the views of the store's definition. The store has no records yet.
  Views(RecordStore& store, const Environment& environment);

  // In the order of the definition.
  std::span<const std::unique_ptr<View>> all() const { return views_; }
  // Null if there is no such view.
  View* Find(absl::string_view name) const;

  // As View's, for all the views of a definition. Those that are new serve only after Redefine.
  void Prepare(std::shared_ptr<const Definition> next);
  void CancelPreparation();
  // The definition that is being prepared, or null.
  const std::shared_ptr<const Definition>& next() const { return next_; }
  // Null if all are built.
  View* FindUnbuilt() const;
  // Not OK if the records do not suit an index that has been prepared, or a queue would lose units.
  absl::Status Fault() const;
  // Follows the store's definition.
  void Redefine();
  void Settle();
  // Once the store has been cleared.
  void Clear();
  Discarded TakeDiscarded() { return std::exchange(discarded_, {}); }

  // Call it after records have come.
  void FillQueues();
  // Parks a write for which this queue has left no room.
  Waiting Block(const View& view, const Caller& caller);
  // A write waits for every paced view.
  Attempt<Done> AdmitWrite(const Caller& caller);
  WaitingWrites& waiting_writes() { return writes_; }
  // Call one of these after a change to all views, or to one.
  void WakeAdmitted();
  void WakeAdmitted(View& view);
  void WakeAll();
  void Unpark(const Waiter* waiter);

  // Adds to what the store has saved in `table`, and restores from it after the store.
  void Save(disk::Checkpoint::Table& table) const;
  absl::Status Restore(const disk::Checkpoint::Table& table);

 private:
  std::unique_ptr<View> Make(std::shared_ptr<const ViewDefinition> definition);
  void Discard(std::vector<std::unique_ptr<View>> views);
  const View* FindHoldingBack() const;
  void WakeAdmittedWrites();
  uint64_t QueueProgress() const;

  RecordStore& store_;
  const Environment& environment_;
  std::vector<std::unique_ptr<View>> views_;
  // Those that are queues, each after the one that it follows.
  std::vector<View*> queues_;
  std::shared_ptr<const Definition> next_;
  // Those that only `next_` has.
  std::vector<std::unique_ptr<View>> unpublished_;
  WaitingWrites writes_;
  Discarded discarded_;
};

}  // namespace replayring
