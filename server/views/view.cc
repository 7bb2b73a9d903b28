#include "server/views/view.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <sstream>
#include <utility>

#include "common/base/limits.h"
#include "server/schema/options.h"

namespace replayring {
namespace {

uint64_t SeedOf(const v1::TableOptions& options, const Environment& environment) {
  if (!options.has_seed()) return environment.entropy();
  // Shards with one seed would draw the same numbers.
  return options.seed() ^ (uint64_t{environment.shard_index} << kShardShift);
}

}  // namespace

View::View(std::shared_ptr<const ViewDefinition> definition, RecordStore& store,
           const WaitingWrites& writes, const Environment& environment)
    : definition_(std::move(definition)),
      store_(store),
      environment_(environment),
      index_(definition_, store),
      pacer_(options()),
      waiting_(index_.sampler(), queue_, pacer_, environment.now_micros,
               [this, &writes] { return writes.has_blocked() ? waiting_.queued() : MaxWindows(); }),
      random_(SeedOf(options(), environment)) {}

void View::OnReset(size_t slot, int64_t end) {
  index_.OnReset(slot, end);
  if (queue_) queue_->units.Reset(slot);
  if (next_) next_->OnReset(slot, end);
}

void View::OnAppend(size_t slot, const Chunk& chunk, int64_t first_row, int64_t count,
                    int64_t arrival) {
  index_.OnAppend(slot, chunk, first_row, count, arrival);
  if (next_) next_->OnAppend(slot, chunk, first_row, count, arrival);
}

void View::OnGap(size_t slot) {
  index_.OnGap(slot);
  ++gaps_;
  if (next_) next_->OnGap(slot);
}

void View::OnEvict(size_t slot, int64_t position) {
  index_.OnEvict(slot, position);
  if (queue_) queue_->units.EvictBefore(slot, position);
  if (next_) next_->OnEvict(slot, position);
}

size_t View::index_bytes() const {
  return index_.index_bytes() + (next_ ? next_->index_bytes() : 0) +
         (queue_ ? queue_->units.index_bytes() + queue_->leases.index_bytes() : 0);
}

void View::Prepare(const std::shared_ptr<const ViewDefinition>& next) {
  if (!index_.Serves(*next)) next_.emplace(next, store_);
}

void View::CancelPreparation(OldIndexes& old) {
  if (next_) old.push_back(*std::exchange(next_, {}));
}

void View::SwitchToNext(OldIndexes& old) {
  next_->Succeed(index_);
  old.push_back(std::exchange(index_, *std::exchange(next_, {})));
}

void View::Redefine(std::shared_ptr<const ViewDefinition> next, OldIndexes& old) {
  if (next->options.has_seed() != options().has_seed() ||
      next->options.seed() != options().seed()) {
    random_.seed(SeedOf(next->options, environment_));
  }
  if (queue_ && !CutAlike(*definition_, *next)) queue_->units.ForgetUnits();
  definition_ = std::move(next);
  has_new_queue_ = definition_->is_queue && queue_ == nullptr;
  if (definition_->is_queue != (queue_ != nullptr))
    queue_ = definition_->is_queue ? std::make_unique<Queue>(environment_.entropy()) : nullptr;
  if (options().has_lease()) queue_->lease_micros = std::llround(options().lease() * 1e6);
  last_plan_ = nullptr;
  pacer_.Alter(options());
  if (next_) SwitchToNext(old);
  if (index_.Serves(*definition_)) index_.Redefine(definition_);
  if (store_.size() == 0) Settle(old);
}

void View::Settle(OldIndexes& old) {
  if (!index_.is_complete()) index_ = ViewIndex(definition_, store_);
  Prepare(definition_);
  while (!is_built()) Build();
  if (next_) SwitchToNext(old);
}

void View::Clear(OldIndexes& old) {
  pacer_.Restore({});
  fresh_served_ = fallback_served_ = 0;
  if (queue_) {
    queue_->units.ForgetUnits();
    queue_->units.ForgetCounts();
  }
  ViewIndex empty(definition_, store_);
  empty.StartOver(index_);
  old.push_back(std::exchange(index_, std::move(empty)));
  if (next_) old.push_back(std::exchange(*next_, ViewIndex(next_->shared_definition(), store_)));
}

void View::Follow(View* before) {
  // From now on it cuts for itself, and must go on where the units that it was given end.
  if (before == nullptr && before_ != nullptr && CutsUnits())
    index_.sampler().CutLike(before_->sampler());
  before_ = before;
  if (queue_) queue_->units.Follow(before != nullptr ? &before->queue_->units : nullptr);
}

bool View::CutsUnits() const {
  return index_.is_complete() && index_.Serves(*definition_) &&
         (before_ == nullptr || before_->CutsUnits());
}

void View::FillQueue() {
  if (sampler().fresh().size() == 0 || !CutsUnits()) return;
  index_.sampler().TakeFresh([&](const Slice& unit, int64_t rank) {
    // A follower gets its units from the view before it, apart from those which that one had served
    // before it kept track of them.
    const bool is_passed_on =
        before_ != nullptr &&
        (!before_->has_new_queue_ || before_->queue_->units.Overlaps(unit) ||
         unit.records.stop > before_->sampler().fresh().FirstUnserved(unit.slot));
    if (!is_passed_on) queue_->units.Add(unit, rank);
  });
}

int64_t View::FirstIncomplete(const Stream& stream) const {
  if (before_ != nullptr) return before_->FirstIncomplete(stream);
  const int64_t start = sampler().Incomplete(stream.slot).start;
  return start >= stream.ring.oldest() ? start : stream.ring.end();
}

std::string View::DescribeBlocking() const {
  const UnitQueue& units = queue_->units;
  std::string text = absl::StrCat(
      "view ", Quote(name()),
      " to finish records that the write would evict: ", units.count(disk::UNIT_STATE_QUEUED),
      " of its units are queued and ", units.count(disk::UNIT_STATE_LEASED), " leased");
  if (before_ != nullptr)
    absl::StrAppend(&text, ", and ", units.count(disk::UNIT_STATE_AWAITED), " wait for view ",
                    Quote(before_->name()));
  return text;
}

void View::ResumeLeases(bool was_clean) {
  if (!queue_) return;
  was_clean ? queue_->leases.Resume(queue_->units.Leased(),
                                    environment_.steady_micros() + queue_->lease_micros)
            : queue_->ForgetLeases(environment_.entropy());
}

void View::Choose(int64_t count, int64_t max_fresh, double beta, Choice& choice) {
  if (!queue_) return index_.sampler().Choose(count, max_fresh, beta, random_, choice);
  queue_->units.VisitQueued([&](const Slice& unit) {
    choice.slices.push_back(unit);
    return ++choice.fresh < count;
  });
}

std::string View::Place() const { return IsDefaultView(name()) ? "" : " in view " + Quote(name()); }

int64_t View::MaxWindows() const {
  const v1::TableOptions& limits = store_.options();
  const int64_t length = SliceLength(options());
  const size_t streams = std::max<size_t>(store_.streams().size(), 1);
  // A window lies within one stream.
  const int64_t in_each = limits.stream_capacity() / length;
  const double in_streams = static_cast<double>(in_each) * static_cast<double>(streams);
  int64_t records = RecordsWhenFull(limits, streams);
  if (limits.has_max_bytes() && store_.bytes() > 0) {
    records =
        std::min<int64_t>(records, limits.max_bytes() / std::max<size_t>(store_.record_bytes(), 1));
  }
  return std::min(records / length, static_cast<int64_t>(std::min(in_streams, 1e18)));
}

void View::Promise(int64_t windows, int64_t slices) {
  waiting_.Promise(windows);
  pacer_.CountSampled(slices * SliceLength(options()));
}

// For a view of episodes whose table has records, and no whole episode.
std::string View::DescribeUnfinished() const {
  const BoundaryColumns& boundaries = definition_->schema->boundaries;
  std::vector<Key> keys;
  for (const size_t field : boundaries.All())
    keys.push_back(store_.schema()->declared.fields()[field].key);
  return absl::StrCat("; the table has ", store_.size(),
                      " records, all in episodes that are unfinished or cut off, going by ",
                      KeyList(keys));
}

std::string View::DescribeLack(int64_t slices) const {
  const char* const units = options().episodes() ? "episodes" : "windows";
  if (options().fallback() == v1::FALLBACK_NONE) {
    std::string lack =
        absl::StrCat(slices, " fresh ", units, Place(), "; ", waiting_.queued(), " are queued");
    if (queue_ && queue_->leases.size() > 0)
      absl::StrAppend(&lack, ", ", queue_->units.count(disk::UNIT_STATE_LEASED), " are leased");
    if (before_ != nullptr)
      absl::StrAppend(&lack, ", ", queue_->units.count(disk::UNIT_STATE_AWAITED), " wait for view ",
                      Quote(before_->name()));
    if (options().episodes() && store_.size() > 0 && !sampler().holds_whole_episode())
      return lack + DescribeUnfinished();
    if (store_.definition()->blocks_writes)
      lack += ". If the table cannot hold that many, ask for fewer with at_least";
    if (options().strict_length()) return lack;
    return absl::StrCat(lack, ". Only full windows of ", options().slice_len(),
                        " records are queued, even with strict_length=False; episodes=True queues "
                        "whole episodes of any length");
  }
  if (store_.size() == 0) return "records; the table is empty";
  if (options().episodes())
    return absl::StrCat("a finished episode", Place(), DescribeUnfinished());
  return absl::StrCat("a trajectory of at least ", options().slice_len(), " records", Place(),
                      "; the table has ", store_.size(), " records, all in shorter ones");
}

Attempt<Done> View::AdmitSample(const SampleNeed& need, const Caller& caller) {
  switch (waiting_.Admit(need, caller.waiter)) {
    case WaitingSamples::Obstacle::kNone:
      return Done();
    case WaitingSamples::Obstacle::kPacing:
      return Waiting::For(pacer_.DescribeSampleWait(), Place());
    case WaitingSamples::Obstacle::kTooFewSlices:
      return Waiting::For(DescribeLack(need.slices));
    case WaitingSamples::Obstacle::kEarlierCall:
      return Waiting::For("an earlier call", Place(), ", which needs more than the ",
                          waiting_.queued(), " fresh windows that are queued");
    default:
      return Waiting::ForTurn();
  }
}

void View::EnterEpoch(std::optional<uint64_t> number) {
  if (sampler().epoch() == nullptr) return;
  index_.sampler().EnterEpoch(number);
  store_.ChargeIndexes();
}

void View::ObserveAges(const Choice& choice) {
  // Of a large batch, evenly spaced slices stand for the others.
  constexpr size_t kMaxObserved = 32;
  const size_t count = choice.slices.size();
  const size_t step = (count + kMaxObserved - 1) / kMaxObserved;
  const int64_t now = environment_.now_micros();
  for (size_t i = 0; i < count; i += step) {
    const Slice& slice = choice.slices[i];
    const int64_t age =
        store_.streams().AtSlot(slice.slot).arrivals.AgeMicros(slice.records.stop - 1, now);
    sampled_ages_.Add(static_cast<double>(age) / 1e6, std::min(step, count - i));
  }
}

void View::CountServed(const Choice& choice, int64_t records) {
  pacer_.CountSampled(records);
  fresh_served_ += choice.fresh;
  fallback_served_ += choice.size() - choice.fresh;
  if (environment_.tracks_ages) ObserveAges(choice);
}

void View::CountWritten(int64_t records, bool is_paced) {
  is_paced ? pacer_.CountInserted(records) : pacer_.CountUnpaced(records);
}

void View::SetWeights(std::vector<NewWeight> weights) {
  if (next_ && next_->SharesPriorities(*definition_))
    next_->SetWeights(weights, options().priority_alpha());
  index_.SetWeights(std::move(weights), options().priority_alpha());
}

void View::NoteWeight(double weight) {
  index_.NoteWeight(weight, options().priority_alpha());
  if (next_ && next_->SharesPriorities(*definition_))
    next_->NoteWeight(weight, options().priority_alpha());
}

void View::AddStats(v1::TableStats& stats) const {
  stats.set_inserted(pacer_.counts().inserted);
  stats.set_sampled(pacer_.counts().sampled);
  stats.set_fresh_served(fresh_served_);
  stats.set_fallback_served(fallback_served_);
  stats.set_fresh_queued(waiting_.queued());
  stats.set_fresh_dropped(waiting_.dropped());
  if (queue_) queue_->AddStats(*stats.mutable_queue());
  waiting_.AddStats(stats);
  if (const Epoch* epoch = sampler().epoch()) {
    stats.set_epoch(epoch->number());
    stats.set_epoch_left(epoch->left());
  }
}

void View::AddOffer(v1::Offer& offer) const {
  offer.set_fresh_queued(waiting_.queued());
  offer.set_fallback_weight(sampler().fallback_weight());
  if (sampler().priorities() != nullptr && sampler().has_fallback()) {
    offer.set_smallest_weight(sampler().priorities()->smallest_by_stream.smallest());
  }
  offer.set_held_back(waiting_.HoldsBackSamples());
  if (const std::optional<double> allowance = pacer_.Allowance()) offer.set_allowance(*allowance);
  offer.set_priority_beta(options().priority_beta());
  offer.set_options_fingerprint(definition_->fingerprint);
  if (const Epoch* epoch = sampler().epoch()) {
    offer.set_epoch(epoch->number());
    offer.set_epoch_left(epoch->left());
  }
}

void View::Save(disk::Checkpoint::Table& table) const {
  table.set_inserted(pacer_.counts().inserted);
  table.set_sampled(pacer_.counts().sampled);
  table.set_waived(pacer_.counts().waived);
  table.set_fresh_served(fresh_served_);
  table.set_fallback_served(fallback_served_);
  if (options().has_seed()) table.set_random((std::ostringstream() << random_).str());
  sampler().SaveTotals(table);
  if (!queue_) return;
  queue_->units.SaveTotals(*table.mutable_queue());
  queue_->leases.Save(*table.mutable_queue());
}

void View::Save(size_t slot, disk::Checkpoint::Stream& saved) const {
  sampler().Save(slot, saved);
  if (queue_) queue_->units.Save(slot, saved);
}

absl::Status View::Restore(const Stream& stream, const disk::Checkpoint::Stream& saved) {
  if (queue_) queue_->units.Restore(stream.slot, saved);
  return index_.Restore(stream, saved);
}

void View::Restore(const disk::Checkpoint::Table& table) {
  pacer_.Restore({table.inserted(), table.sampled(), table.waived()});
  fresh_served_ = table.fresh_served();
  fallback_served_ = table.fallback_served();
  if (!table.random().empty()) std::istringstream(table.random()) >> random_;
  index_.sampler().RestoreTotals(table);
  if (!queue_) return;
  queue_->units.RestoreTotals(table.queue());
  queue_->leases.Restore(table.queue());
}

}  // namespace replayring
