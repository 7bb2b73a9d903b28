#include "server/table/table.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "server/table/options.h"
#include "tensor/codec.h"
#include "tensor/limits.h"
#include "tensor/table_rules.h"

namespace replayring {
namespace {

// The upper 16 bits of a stream's id are kept for its shard, and 1 of the rest for counting up.
uint64_t FirstStreamId(const Environment& environment) { return environment.entropy() >> 17; }

}  // namespace

Table::Table(std::string name, v1::TableOptions options, const Environment& environment)
    : name_(std::move(name)),
      options_(std::move(options)),
      environment_(environment),
      store_(options_, environment.pool, FirstStreamId(environment)),
      pacer_(PacerOptions(options_)),
      random_(options_.has_seed() ? options_.seed() : environment.entropy()) {}

std::shared_ptr<const TableSchema> Table::schema() const {
  const MutexLock lock(mutex_);
  return store_.schema();
}

absl::StatusOr<std::shared_ptr<const TableSchema>> Table::ProposeSchema(const Schema& schema) {
  if (auto existing = this->schema()) return existing;
  RR_ASSIGN_OR_RETURN(auto proposed, TableSchema::Create(schema, options_));
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(retired_);
  if (store_.schema() == nullptr) store_.SetSchema(std::move(proposed));
  return store_.schema();
}

v1::TableInfo Table::Describe() const {
  v1::TableInfo info;
  info.set_name(name_);
  *info.mutable_options() = options_;
  if (const auto known = schema()) *info.mutable_schema() = EncodeSchema(known->stored);
  return info;
}

std::vector<v1::StreamInfo> Table::ListStreams() const {
  std::vector<v1::StreamInfo> streams;
  {
    const MutexLock lock(mutex_);
    for (const Stream* stream : store_.Streams()) {
      v1::StreamInfo& info = streams.emplace_back();
      info.set_name(stream->name);
      info.set_id(stream->id);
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
  stats.set_inserted(pacer_.inserted());
  stats.set_sampled(pacer_.sampled());
  stats.set_fresh_served(fresh_served_);
  stats.set_fallback_served(fallback_served_);
  stats.set_fresh_queued(store_.sampler().fresh_queued());
  stats.set_fresh_dropped(store_.sampler().fresh_dropped());
  stats.set_streams(static_cast<int64_t>(store_.stream_count()));
  stats.set_waiting_samplers(static_cast<int64_t>(samplers_.size()));
  stats.set_waiting_writers(static_cast<int64_t>(writers_.size()));
  return stats;
}

absl::Status Table::Quiesce() {
  ++quiescing_;
  while (copying_ > 0) copying_changed_.Wait(mutex_);
  --quiescing_;
  copying_changed_.NotifyAll();
  return retired_;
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
  const MutexLock lock(mutex_);
  writers_.Unpark(waiter);
  samplers_.Unpark(waiter);
}

absl::StatusOr<Lease> Table::Open(const Claim& claim, Wakeups& wakeups) {
  RR_RETURN_IF_ERROR(CheckClaim(claim));
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(Quiesce());
  // A writer that is being fenced need not wait for pacing to learn of it.
  const auto is_taken = [&](const std::string& name) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    const Stream* stream = store_.Find(name);
    return stream != nullptr && stream->owner.writer_id != claim.writer_id;
  };
  if (std::ranges::any_of(claim.streams, is_taken)) writers_.WakeAll(wakeups);
  return TakeStreams(store_, claim, environment_.now_micros());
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

absl::Status Table::Write(const Lease& lease, const Chunk& chunk, std::shared_ptr<Waiter> waiter,
                          Wakeups& wakeups) {
  const MutexLock lock(mutex_);
  RR_ASSIGN_OR_RETURN(const std::vector<Store::Placement> placements, AwaitTurn(lease, chunk));
  if (placements.empty()) return absl::OkStatus();
  if (!AdmitsWrite()) {
    writers_.Park(std::move(waiter));
    return Error(Reason::kTimeout, pacer_.DescribeWriteWait());
  }
  DeferredCopies copies;
  RR_RETURN_IF_ERROR(store_.Stage(chunk, placements, copies));
  CopyUnlocked(copies);
  store_.Commit(chunk, placements);
  for (const Store::Placement& placement : placements) {
    Owner& owner = placement.stream->owner;
    owner.sequence = std::max(owner.sequence, chunk.sequence);
    pacer_.CountInserted(placement.count);
  }
  WakeAdmitted(wakeups);
  return absl::OkStatus();
}

absl::Status Table::Close(const Lease& lease) {
  const MutexLock lock(mutex_);
  // After a drop there is nothing left to give up.
  if (ReasonOf(retired_) == Reason::kShuttingDown) return retired_;
  ReleaseStreams(store_, lease);
  return absl::OkStatus();
}

absl::Status Table::CheckRequest(const SampleRequest& request) const {
  if (request.slices < 1 || request.slices > kMaxSlices) {
    return Error(request.slices < 1 ? Reason::kBadRequest : Reason::kTooLarge,
                 "the number of slices must be from 1 to ", kMaxSlices, ", but is ",
                 request.slices);
  }
  if (!request.fresh && options_.fallback() == v1::FALLBACK_NONE) {
    return Error(Reason::kBadRequest,
                 "fresh=False needs a fallback, but the table has fallback=\"none\"");
  }
  const double beta = request.priority_beta.value_or(0);
  if (!std::isfinite(beta) || beta < 0) {
    return Error(Reason::kBadRequest, "beta must be finite and not negative, but is ", beta);
  }
  if (request.priority_beta && options_.fallback() != v1::FALLBACK_PRIORITY) {
    return Error(Reason::kBadRequest, "beta needs a table with fallback=\"priority\"");
  }
  return absl::OkStatus();
}

std::string Table::DescribeSampleWait(const SampleRequest& request) const {
  if (request.fresh && !pacer_.AdmitsSample()) return pacer_.DescribeSampleWait();
  if (options_.fallback() == v1::FALLBACK_NONE) {
    return absl::StrCat(request.slices, " fresh windows; ", store_.sampler().fresh_queued(),
                        " are queued");
  }
  if (store_.size() == 0) return "records; the table is empty";
  return absl::StrCat("a trajectory of at least ", options_.slice_len(), " records; the table has ",
                      store_.size(), " records, all in shorter ones");
}

absl::StatusOr<Table::Gathered> Table::Take(const SampleRequest& request, const BatchPlan& plan,
                                            Wakeups& wakeups) {
  Gathered taken;
  const double beta = request.priority_beta.value_or(options_.priority_beta());
  taken.choice = store_.sampler().Choose(request.slices, request.fresh, beta, random_);
  RR_ASSIGN_OR_RETURN(taken.columns, store_.Gather(plan.stored_fields(), taken.choice.slices,
                                                   plan.padded() ? options_.slice_len() : 0));
  taken.slices = store_.Describe(taken.choice);
  if (request.fresh) {
    store_.sampler().Consume(taken.choice);
    for (const Slice& slice : taken.choice.slices) pacer_.CountSampled(slice.records.size());
    fresh_served_ += taken.choice.fresh;
    fallback_served_ += request.slices - taken.choice.fresh;
    if (AdmitsWrite()) writers_.WakeAll(wakeups);
  }
  return taken;
}

absl::StatusOr<Batch> Table::Sample(const SampleRequest& request, std::shared_ptr<Waiter> waiter,
                                    Wakeups& wakeups) {
  RR_RETURN_IF_ERROR(CheckRequest(request));
  std::optional<BatchPlan> plan;
  std::optional<Gathered> taken;
  // A second round is needed only if the table's first write lands during the first.
  while (!taken) {
    if (auto known = schema()) {
      RR_ASSIGN_OR_RETURN(plan, BatchPlan::Create(std::move(known), options_, request));
    }
    const MutexLock lock(mutex_);
    RR_RETURN_IF_ERROR(retired_);
    if (!AdmitsSample(request.slices, request.fresh)) {
      samplers_.Park(std::move(waiter), request.fresh ? request.slices : -request.slices);
      return Error(Reason::kTimeout, DescribeSampleWait(request));
    }
    if (plan) {
      RR_ASSIGN_OR_RETURN(taken, Take(request, *plan, wakeups));
    }
  }
  return Batch{plan->Build(std::move(taken->columns), taken->choice.slices),
               std::move(taken->slices)};
}

absl::StatusOr<bool> Table::CanSample(const SampleRequest& request) const {
  RR_RETURN_IF_ERROR(CheckRequest(request));
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(retired_);
  return AdmitsSample(request.slices, request.fresh);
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
    RR_ASSIGN_OR_RETURN(projection, Projection::Create(known->stored, request.keys));
  }
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(retired_);
  const Stream* stream = store_.Find(request.stream);
  if (stream == nullptr) return NoStream(request.stream);
  const Ring& ring = stream->ring;
  Range range{std::clamp(request.start.value_or(0), ring.oldest(), ring.end())};
  range.stop = std::clamp(request.stop.value_or(ring.end()), range.start, ring.end());
  if (!projection) return ReadResult{TensorDict({0}), range.start, stream->id};

  RR_RETURN_IF_ERROR(projection->CheckSize(range.size()));
  std::vector<Slice> slices;
  if (range.size() > 0) slices.push_back({stream->slot, range});
  RR_ASSIGN_OR_RETURN(const std::vector<Tensor> columns,
                      store_.Gather(projection->fields(), slices, 0));
  return ReadResult{projection->Assemble(columns, {range.size()}), range.start, stream->id};
}

absl::StatusOr<Outcomes> Table::Update(const UpdateRequest& request) {
  auto known = schema();
  if (known == nullptr) {
    RR_ASSIGN_OR_RETURN(const std::vector<Handle> handles, ReadHandles(request.handles));
    return Outcomes(handles.size(), kSkipped);
  }
  RR_ASSIGN_OR_RETURN(const Patch patch, Patch::Create(std::move(known), request));
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(Quiesce());
  return patch.ApplyTo(store_);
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
    if (const Stream* stream = Resolve(store_, records[i])) {
      store_.sampler().SetWeight(stream->slot, records[i].position, weights[i]);
      outcomes[i] = kApplied;
    }
  }
  return outcomes;
}

absl::Status Table::Clear(Wakeups& wakeups) {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(Quiesce());
  store_.Clear();
  pacer_.Reset();
  fresh_served_ = fallback_served_ = 0;
  WakeAdmitted(wakeups);
  return absl::OkStatus();
}

absl::Status Table::DropStream(const std::string& stream, Wakeups& wakeups) {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(Quiesce());
  Stream* found = store_.Find(stream);
  if (found == nullptr) return NoStream(stream);
  store_.Remove(*found);
  writers_.WakeAll(wakeups);
  return absl::OkStatus();
}

absl::Status Table::EndStreams() {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(Quiesce());
  for (const Stream* stream : store_.Streams()) store_.sampler().LeaveGap(stream->slot);
  return absl::OkStatus();
}

void Table::Retire(absl::Status why, Wakeups& wakeups) {
  const MutexLock lock(mutex_);
  Quiesce().IgnoreError();
  retired_ = std::move(why);
  // An idle writer may keep a dropped table alive for a long time, but not its memory.
  if (ReasonOf(retired_) == Reason::kNotFound) store_.Clear();
  writers_.WakeAll(wakeups);
  samplers_.WakeAll(wakeups);
}

}  // namespace replayring
