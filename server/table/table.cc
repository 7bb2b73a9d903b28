#include "server/table/table.h"

#include <algorithm>
#include <utility>

#include "common/base/limits.h"
#include "common/base/units.h"
#include "common/wire/codec.h"
#include "common/wire/table_rules.h"
#include "server/schema/options.h"

namespace replayring {
namespace {

uint64_t SeedOf(const v1::TableOptions& options, const Environment& environment) {
  if (!options.has_seed()) return environment.entropy();
  // Shards with one seed would draw the same numbers.
  return options.seed() ^ (uint64_t{environment.shard_index} << kShardShift);
}

}  // namespace

Table::Table(uint64_t id, std::string name, v1::TableOptions options,
             const Environment& environment)
    : id_(id),
      name_(std::move(name)),
      options_(std::move(options)),
      fingerprint_(Fingerprint(options_)),
      environment_(environment),
      recorder_(environment.journal, id),
      state_{Store(options_, environment.pool, FirstStreamId(environment)),
             Pacer(PacerOptions(options_)), Random(SeedOf(options_, environment))},
      defined_(id) {
  if (environment.journal != nullptr) store_.SetMode(Store::Mode::kJournaled);
}

Table::~Table() { environment_.pool.budget().Forecast(-forecast_); }

uint64_t Table::defined() const {
  const MutexLock lock(mutex_);
  return defined_;
}

void Table::Forecast() {
  const MutexLock lock(mutex_);
  ForecastLocked();
}

void Table::ForecastLocked() {
  if (store_.schema() == nullptr) return;
  const size_t streams = std::max<size_t>(store_.stream_count(), 1);
  const size_t record_bytes = store_.schema()->stored.record_bytes();
  const int64_t full = retired_.ok() ? BytesWhenFull(options_, streams, record_bytes) : 0;
  MemoryBudget& budget = environment_.pool.budget();
  const int64_t all = budget.Forecast(full - std::exchange(forecast_, full));
  if (full == 0 || std::cmp_less_equal(all, budget.growth_limit()) || std::exchange(warned_, true))
    return;
  environment_.warn(absl::StrCat(
      "table ", Quote(name_), " will not fit when it is full: its ", streams,
      " streams, with records of ", record_bytes, " bytes, will need ", FormatBytes(full),
      " and all tables ", FormatBytes(all), ", but writes are refused at ",
      FormatBytes(budget.growth_limit()), ", which is 90% of --memory-limit"));
}

std::shared_ptr<const TableSchema> Table::schema() const {
  const MutexLock lock(mutex_);
  return store_.schema();
}

absl::StatusOr<std::shared_ptr<const TableSchema>> Table::ProposeSchema(const Schema& schema) {
  if (auto existing = this->schema()) return existing;
  RR_ASSIGN_OR_RETURN(auto proposed, TableSchema::Create(schema, options_));
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(retired_);
  if (store_.schema() == nullptr) {
    store_.SetSchema(std::move(proposed));
    defined_ = recorder_.GotSchema(schema);
    ForecastLocked();
  }
  return store_.schema();
}

v1::TableInfo Table::Describe() const {
  v1::TableInfo info;
  info.set_name(name_);
  *info.mutable_options() = options_;
  if (const auto known = schema()) *info.mutable_schema() = EncodeSchema(known->declared);
  return info;
}

std::vector<v1::StreamInfo> Table::ListStreams() const {
  std::vector<v1::StreamInfo> streams;
  {
    const MutexLock lock(mutex_);
    for (const Stream* stream : store_.Streams()) {
      v1::StreamInfo& info = streams.emplace_back();
      info.set_name(stream->name);
      info.set_id(store_.IdOf(*stream));
      info.mutable_gaps()->Add(stream->gaps.items().begin(), stream->gaps.items().end());
      info.set_oldest(stream->ring.oldest());
      info.set_end(stream->ring.end());
    }
  }
  std::ranges::sort(streams, {}, &v1::StreamInfo::name);
  return streams;
}

v1::TableStats Table::Stats() const {
  v1::TableStats stats;
  stats.set_name(name_);
  const MutexLock lock(mutex_);
  stats.set_size(store_.size());
  stats.set_bytes(store_.bytes());
  stats.set_inserted(pacer_.counts().inserted);
  stats.set_sampled(pacer_.counts().sampled);
  stats.set_fresh_served(state_.fresh_served);
  stats.set_fallback_served(state_.fallback_served);
  stats.set_fresh_queued(store_.sampler().fresh_queued());
  stats.set_fresh_dropped(store_.sampler().fresh_dropped());
  stats.set_streams(static_cast<int64_t>(store_.stream_count()));
  stats.set_waiting_samplers(static_cast<int64_t>(samplers_.size()));
  stats.set_waiting_writers(static_cast<int64_t>(writers_.size()));
  stats.set_sampler_wait_seconds(samplers_.busy_seconds());
  stats.set_writer_wait_seconds(writers_.busy_seconds());
  stats.set_writes_refused(writes_refused_);
  stats.set_capacity(RecordsWhenFull(options_, store_.stream_count()));
  return stats;
}

std::vector<bool> Table::Holds(const std::vector<std::string>& streams) const {
  std::vector<bool> held;
  held.reserve(streams.size());
  const MutexLock lock(mutex_);
  for (const std::string& name : streams) held.push_back(store_.Find(name) != nullptr);
  return held;
}

absl::Status Table::Quiesce() {
  ++quiescing_;
  while (copying_ > 0) copying_changed_.Wait(mutex_);
  --quiescing_;
  copying_changed_.NotifyAll();
  return retired_;
}

absl::Status Table::BeginChange() {
  RR_RETURN_IF_ERROR(Quiesce());
  return recorder_.AdmitChange();
}

bool Table::AdmitsWrite() const {
  // Holding back writes while nothing can be sampled would block both sides for good.
  return pacer_.AdmitsWrite() || !store_.sampler().has_fallback();
}

bool Table::AdmitsSample(int64_t slices, bool fresh) const {
  return (!fresh || pacer_.AdmitsSample()) && store_.sampler().CanServe(slices, fresh);
}

void Table::WakeAdmitted(Wakeups& wakeups) {
  if (AdmitsWrite()) writers_.WakeAll(wakeups);
  const auto is_met = [&](int64_t need) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return AdmitsSample(std::abs(need), need > 0);
  };
  samplers_.WakeIf(is_met, wakeups);
}

void Table::Unpark(const Waiter& waiter) {
  if (environment_.journal != nullptr) environment_.journal->Unpark(waiter);
  const MutexLock lock(mutex_);
  writers_.Unpark(waiter);
  samplers_.Unpark(waiter);
}

absl::StatusOr<Lease> Table::Open(const Claim& claim, Wakeups& wakeups) {
  RR_RETURN_IF_ERROR(CheckClaim(claim));
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(Quiesce());
  const bool is_news = !HoldsAlready(store_, claim);
  if (is_news) RR_RETURN_IF_ERROR(recorder_.AdmitChange());
  for (Stream* spent : StreamsToReclaim(store_, claim)) {
    recorder_.DroppedStream(*spent);
    store_.Remove(*spent);
  }
  RR_ASSIGN_OR_RETURN(Lease lease, TakeStreams(store_, claim, environment_.now_micros()));
  if (is_news) lease.event = recorder_.Opened(store_, claim, lease);
  for (Stream* stream : StreamsOf(store_, lease)) {
    if (is_news) stream->owner.event = lease.event;
    lease.event = std::max(lease.event, stream->owner.event);
  }
  if (is_news) {
    // A writer that has been fenced need not wait for pacing to learn of it.
    writers_.WakeAll(wakeups);
    ForecastLocked();
  }
  return lease;
}

absl::StatusOr<std::vector<Store::Placement>> Table::AwaitTurn(const Lease& lease,
                                                               const Chunk& chunk) {
  const auto is_copying = [](const Store::Placement& p) { return p.stream->ring.staged() > 0; };
  while (true) {
    if (ReasonOf(retired_) == Reason::kNotFound) return Error(Reason::kDropped, retired_.message());
    RR_RETURN_IF_ERROR(retired_);
    RR_ASSIGN_OR_RETURN(auto placements, PlaceChunk(store_, lease, chunk));
    if (quiescing_ == 0 && std::ranges::none_of(placements, is_copying)) return placements;
    copying_changed_.Wait(mutex_);
  }
}

void Table::CopyUnlocked(DeferredCopies& copies) {
  if (copies.empty()) return;
  ++copying_;
  mutex_.Unlock();
  copies.Run();
  mutex_.Lock();
  --copying_;
  copying_changed_.NotifyAll();
}

absl::StatusOr<uint64_t> Table::Write(const Lease& lease, const Chunk& chunk,
                                      std::shared_ptr<Waiter> waiter, Wakeups& wakeups) {
  const MutexLock lock(mutex_);
  RR_ASSIGN_OR_RETURN(const std::vector<Store::Placement> placements, AwaitTurn(lease, chunk));
  if (placements.empty()) {
    uint64_t stored_by = lease.event;
    for (const Chunk::Run& run : chunk.runs) {
      stored_by = std::max(stored_by, store_.FindById(lease.streams[run.stream].id())->owner.event);
    }
    return stored_by;
  }
  size_t bytes = 0;
  for (const ColumnSource& source : chunk.sources) bytes += source.tensor().bytes().size();
  const absl::Status may_wait = environment_.pool.budget().AdmitWaitingWrite(bytes);
  if (!may_wait.ok()) waiter = nullptr;
  absl::Status room;
  if (!chunk.imported && !AdmitsWrite()) {
    writers_.Park(std::move(waiter));
    room = Error(Reason::kTimeout, pacer_.DescribeWriteWait());
  } else {
    room = recorder_.AdmitRecords(bytes, std::move(waiter));
  }
  if (ReasonOf(room) == Reason::kTimeout && !may_wait.ok()) {
    room = WithContext(may_wait, absl::StrCat("the write cannot wait for ", room.message()));
  }
  DeferredCopies copies;
  if (room.ok()) room = store_.Stage(chunk, placements, copies);
  if (ReasonOf(room) == Reason::kNoRoom) ++writes_refused_;
  RR_RETURN_IF_ERROR(room);
  CopyUnlocked(copies);
  state_.Commit(chunk, placements, /*paced=*/!chunk.imported);
  const uint64_t event = recorder_.Wrote(chunk, placements, store_.TakeEvictedByText());
  const int64_t now = environment_.tracks_ages ? environment_.now_micros() : 0;
  for (const Store::Placement& placement : placements) {
    Stream& stream = *placement.stream;
    stream.owner.event = event;
    if (environment_.tracks_ages) stream.arrivals.Note(stream.ring.end(), now);
  }
  WakeAdmitted(wakeups);
  return event;
}

absl::StatusOr<uint64_t> Table::Close(const Lease& lease) {
  const MutexLock lock(mutex_);
  // After a drop there is nothing left to give up.
  if (ReasonOf(retired_) == Reason::kNotFound) return 0;
  RR_RETURN_IF_ERROR(retired_);
  RR_RETURN_IF_ERROR(recorder_.AdmitChange());
  const std::vector<Stream*> streams = StreamsOf(store_, lease);
  for (Stream* stream : streams) stream->owner.closed = true;
  return recorder_.Closed(streams);
}

absl::Status Table::NoStream(const std::string& stream) const {
  RR_RETURN_IF_ERROR(CheckName("stream name", stream));
  return Error(Reason::kNotFound, "table ", Quote(name_), " has no stream ", Quote(stream));
}

absl::StatusOr<ReadResult> Table::Read(const ReadRequest& request) const {
  if (request.start.value_or(0) < 0 || request.stop.value_or(0) < 0) {
    return Error(Reason::kBadRequest, "start and stop are positions, which are not negative");
  }
  const std::shared_ptr<const TableSchema> known = schema();
  std::optional<Projection> projection;
  if (known != nullptr) {
    RR_ASSIGN_OR_RETURN(projection, Projection::Create(known->declared, request.keys));
  }
  ReadResult result{TensorDict({0})};
  std::vector<Tensor> columns;
  Range range;
  {
    const MutexLock lock(mutex_);
    RR_RETURN_IF_ERROR(retired_);
    const Stream* stream = store_.Find(request.stream);
    if (stream == nullptr) return NoStream(request.stream);
    const Ring& ring = stream->ring;
    result.stream_id = store_.IdOf(*stream);
    result.start = range.start = std::clamp(request.start.value_or(0), ring.oldest(), ring.end());
    range.stop = std::clamp(request.stop.value_or(ring.end()), range.start, ring.end());
    if (!projection) return result;

    RR_RETURN_IF_ERROR(projection->CheckSize(range.size()));
    std::vector<Slice> slices;
    if (range.size() > 0) slices.push_back({stream->slot, range});
    RR_ASSIGN_OR_RETURN(columns, store_.Gather(projection->fields(), slices, 0));
    if (request.priorities && store_.sampler().prioritized()) {
      result.priorities = store_.sampler().SaveWeights(stream->slot, range);
    }
  }
  for (double& weight : result.priorities) weight = PriorityOf(weight, options_.priority_alpha());
  size_t copied_bytes = CopiedTextBytes(columns) + result.priorities.size() * sizeof(double);
  std::vector<size_t> to_expand;
  for (size_t i = 0; i < columns.size(); ++i) {
    const Field& field = known->declared.fields()[projection->fields()[i]];
    const v1::Codec codec = known->codecs[projection->fields()[i]];
    if (codec == v1::CODEC_UNSPECIFIED) continue;
    if (std::ranges::count(request.accepted_codecs, codec) > 0) {
      result.compressed[field.key] = DescribeCompressed(field, codec);
    } else {
      to_expand.push_back(i);
      copied_bytes += range.size() * field.bytes();
    }
  }
  RR_ASSIGN_OR_RETURN(const Metered reserved,
                      environment_.pool.budget().ReserveReply(copied_bytes));
  for (const size_t i : to_expand) {
    RR_ASSIGN_OR_RETURN(columns[i], known->Decompress(projection->fields()[i], columns[i]));
  }
  result.records = projection->Assemble(columns, {range.size()});
  return result;
}

absl::StatusOr<Outcomes> Table::Update(const UpdateRequest& request) {
  Wakeups wakeups;
  auto known = schema();
  if (known == nullptr) {
    RR_ASSIGN_OR_RETURN(const std::vector<Handle> handles, ReadHandles(request.handles));
    return Outcomes(handles.size(), kSkipped);
  }
  RR_ASSIGN_OR_RETURN(const Patch patch, Patch::Create(std::move(known), request));
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(Quiesce());
  RR_ASSIGN_OR_RETURN(Outcomes outcomes, patch.ApplyTo(store_));
  // Longer values may have taken the table past max_bytes.
  store_.Trim();
  if (const auto evicted = store_.TakeEvictedByText(); !evicted.empty()) recorder_.Evicted(evicted);
  WakeAdmitted(wakeups);
  return outcomes;
}

absl::StatusOr<Outcomes> Table::UpdatePriorities(const Tensor& handles, const Tensor& priorities) {
  if (options_.fallback() != v1::FALLBACK_PRIORITY) {
    return Error(Reason::kBadRequest, "table ", Quote(name_),
                 " has no priorities: it needs fallback=\"priority\"");
  }
  RR_ASSIGN_OR_RETURN(const std::vector<Handle> records, ReadHandles(handles));
  if (priorities.dtype() != DType::kFloat64 || priorities.shape() != Shape{std::ssize(records)}) {
    return Error(Reason::kBadRequest, "priorities must be float64[", records.size(), "], not ",
                 TypeName(priorities.dtype(), priorities.shape()));
  }
  RR_ASSIGN_OR_RETURN(const std::vector<double> weights,
                      PriorityWeights(priorities, options_.priority_alpha()));
  Outcomes outcomes(records.size(), kSkipped);
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(retired_);
  for (size_t i = 0; i < records.size(); ++i) {
    if (Stream* stream = Resolve(store_, records[i])) {
      store_.SetWeight(*stream, records[i].position, weights[i]);
      outcomes[i] = kApplied;
    } else if (records[i].stream_id >> kShardShift != environment_.shard_index &&
               records[i].position >= 0) {
      store_.sampler().NoteWeight(weights[i]);
    }
  }
  return outcomes;
}

absl::StatusOr<uint64_t> Table::Clear(Wakeups& wakeups) {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(BeginChange());
  state_.Clear();
  ++clears_;
  WakeAdmitted(wakeups);
  return recorder_.Cleared();
}

absl::StatusOr<uint64_t> Table::DropStream(const std::string& stream, Wakeups& wakeups) {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(BeginChange());
  Stream* found = store_.Find(stream);
  if (found == nullptr) return NoStream(stream);
  const uint64_t event = recorder_.DroppedStream(*found);
  store_.Remove(*found);
  ForecastLocked();
  writers_.WakeAll(wakeups);
  return event;
}

absl::StatusOr<uint64_t> Table::EndStreams() {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(BeginChange());
  state_.EndStreams();
  return recorder_.EndedStreams();
}

absl::StatusOr<uint64_t> Table::Drop(Wakeups& wakeups) {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(BeginChange());
  RetireLocked(Error(Reason::kNotFound, "table ", Quote(name_), " was dropped"), wakeups);
  // An idle writer may keep a dropped table alive for a long time, but not its memory.
  for (Stream* stream : store_.Streams()) store_.Remove(*stream);
  ForecastLocked();
  return recorder_.DroppedTable();
}

void Table::Retire(absl::Status why, Wakeups& wakeups) {
  const MutexLock lock(mutex_);
  Quiesce().IgnoreError();
  RetireLocked(std::move(why), wakeups);
}

void Table::RetireLocked(absl::Status why, Wakeups& wakeups) {
  retired_ = std::move(why);
  writers_.WakeAll(wakeups);
  samplers_.WakeAll(wakeups);
}

}  // namespace replayring
