#include "server/views/views.h"

#include <algorithm>
#include <utility>

namespace replayring {
namespace {

// Returns null if it is not there.
std::unique_ptr<View> TakeOut(std::vector<std::unique_ptr<View>>& views, const std::string& name) {
  const auto found = std::ranges::find(views, name, &View::name);
  if (found == views.end()) return nullptr;
  std::unique_ptr<View> view = std::move(*found);
  views.erase(found);
  return view;
}

}  // namespace

Views::Views(RecordStore& store, const Environment& environment)
    : store_(store), environment_(environment), writes_(environment.now_micros) {
  Redefine();
}

View* Views::Find(absl::string_view name) const {
  if (name.empty()) return views_[0].get();
  const auto found =
      std::ranges::find_if(views_, [&](const auto& view) { return view->name() == name; });
  return found != views_.end() ? found->get() : nullptr;
}

std::unique_ptr<View> Views::Make(std::shared_ptr<const ViewDefinition> definition) {
  auto view = std::make_unique<View>(std::move(definition), store_, writes_, environment_);
  store_.AddObserver(*view);
  return view;
}

void Views::Discard(std::vector<std::unique_ptr<View>> views) {
  for (std::unique_ptr<View>& view : views) {
    store_.RemoveObserver(*view);
    view->waiting().WakeAll();
    discarded_.views.push_back(std::move(view));
  }
  store_.ChargeIndexes();
}

void Views::Prepare(std::shared_ptr<const Definition> next) {
  CancelPreparation();
  next_ = std::move(next);
  for (const auto& definition : next_->views) {
    View* view = Find(definition->name);
    view != nullptr ? view->Prepare(definition) : unpublished_.push_back(Make(definition));
  }
}

void Views::CancelPreparation() {
  next_ = nullptr;
  for (const auto& view : views_) view->CancelPreparation(discarded_.indexes);
  Discard(std::exchange(unpublished_, {}));
}

View* Views::FindUnbuilt() const {
  for (const auto* views : {&views_, &unpublished_}) {
    const auto found = std::ranges::find(*views, false, &View::is_built);
    if (found != views->end()) return found->get();
  }
  return nullptr;
}

absl::Status Views::Fault() const {
  absl::Status fault;
  for (const auto& view : unpublished_) fault.Update(InView(view->name(), view->index().fault()));
  for (const auto& view : views_) {
    if (const ViewIndex* next = view->next_index())
      fault.Update(InView(view->name(), next->fault()));
    const auto next =
        next_ != nullptr && view->queue() != nullptr ? next_->Find(view->name()) : nullptr;
    if (next == nullptr || !view->queue()->units.has_unsettled() ||
        (next->is_queue && CutAlike(*view->definition(), *next)))
      continue;
    fault.Update(
        Error(Reason::kBadOptions, "view ", Quote(view->name()),
              " has units that are not finished, so it can neither cut others nor get a fallback"));
  }
  return fault;
}

void Views::Redefine() {
  if (next_ != store_.definition()) CancelPreparation();
  // The one before may be about to lose its queue.
  for (View* view : std::exchange(queues_, {})) {
    const auto next = store_.definition()->Find(view->name());
    if (next == nullptr || !next->options.has_after()) view->Follow(nullptr);
  }
  std::vector<std::unique_ptr<View>> before = std::exchange(views_, {});
  for (const auto& definition : store_.definition()->views) {
    std::unique_ptr<View> view = TakeOut(before, definition->name);
    if (view == nullptr) {
      view = next_ != nullptr ? TakeOut(unpublished_, definition->name) : Make(definition);
      view->CountHeld();
    }
    view->Redefine(definition, discarded_.indexes);
    if (definition->is_queue) queues_.push_back(view.get());
    views_.push_back(std::move(view));
  }
  next_ = nullptr;
  std::ranges::sort(queues_, {}, [](const View* view) { return view->definition()->depth; });
  for (View* view : queues_) {
    if (view->options().has_after()) view->Follow(Find(view->options().after()));
  }
  FillQueues();
  Discard(std::move(before));
}

void Views::Settle() {
  for (const auto& view : views_) view->Settle(discarded_.indexes);
  FillQueues();
  store_.ChargeIndexes();
}

void Views::FillQueues() {
  for (View* view : queues_) view->FillQueue();
  if (!queues_.empty()) store_.ChargeIndexes();
}

uint64_t Views::QueueProgress() const {
  uint64_t progress = 0;
  for (const View* view : queues_) progress += view->progress();
  return progress;
}

Waiting Views::Block(const View& view, const Caller& caller) {
  writes_.Block(view.name(), QueueProgress(), caller.waiter);
  // A sample that waits for more than the table now holds must let smaller ones pass.
  for (const auto& each : views_) each->waiting().WakeAdmitted();
  return Waiting::For(view.DescribeBlocking());
}

void Views::Clear() {
  for (const auto* views : {&views_, &unpublished_}) {
    for (const auto& view : *views) view->Clear(discarded_.indexes);
  }
  store_.ChargeIndexes();
}

const View* Views::FindHoldingBack() const {
  const auto found = std::ranges::find_if(views_, &View::HoldsBackWrites);
  return found != views_.end() ? found->get() : nullptr;
}

Attempt<Done> Views::AdmitWrite(const Caller& caller) {
  const View* holding_back = FindHoldingBack();
  writes_.Unblock(caller.waiter.get());
  if (writes_.Admit(holding_back, caller.waiter)) return Done();
  return holding_back != nullptr ? Waiting::For(holding_back->DescribeWriteWait())
                                 : Waiting::ForTurn();
}

void Views::WakeAdmittedWrites() {
  if (writes_.empty()) return;
  writes_.WakeAdmitted(FindHoldingBack());
  writes_.WakeBlocked(QueueProgress());
}

void Views::WakeAdmitted() {
  WakeAdmittedWrites();
  for (const auto& view : views_) view->waiting().WakeAdmitted();
}

void Views::WakeAdmitted(View& view) {
  WakeAdmittedWrites();
  view.waiting().WakeAdmitted();
}

void Views::WakeAll() {
  writes_.WakeAll();
  for (const auto& view : views_) view->waiting().WakeAll();
}

void Views::Unpark(const Waiter* waiter) {
  writes_.Unpark(waiter);
  WakeAdmittedWrites();
  for (const auto& view : views_) view->waiting().Unpark(waiter);
}

// The default view's state is in the table's own messages, and each other one's in a message below.
void Views::Save(disk::Checkpoint::Table& table) const {
  for (size_t i = 0; i < views_.size(); ++i) {
    views_[i]->Save(i == 0 ? table : *table.add_views());
    for (disk::Checkpoint::Stream& saved : *table.mutable_streams()) {
      const size_t slot = store_.streams().FindBySerial(saved.serial())->slot;
      views_[i]->Save(slot, i == 0 ? saved : *saved.add_views());
    }
  }
}

absl::Status Views::Restore(const disk::Checkpoint::Table& table) {
  for (int i = 0; i < std::ssize(views_); ++i) {
    views_[i]->Restore(i == 0 ? table : table.views(i - 1));
    for (const disk::Checkpoint::Stream& saved : table.streams()) {
      const Stream& stream = *store_.streams().FindBySerial(saved.serial());
      RR_RETURN_IF_ERROR(views_[i]->Restore(stream, i == 0 ? saved : saved.views(i - 1)));
    }
  }
  store_.ChargeIndexes();
  return absl::OkStatus();
}

}  // namespace replayring
