#include "server/service/write_session.h"

#include <algorithm>
#include <utility>

#include "common/base/limits.h"
#include "common/wire/codec.h"
#include "common/wire/envelope.h"
#include "server/schema/edits.h"
#include "server/schema/options.h"

namespace replayring {

Attempt<WriteSession::State> WriteSession::Receive(const Rope& message, const Grant& grant,
                                                   const Caller& caller) {
  v1::WriteRequest& request = request_.emplace();
  RR_ASSIGN_OR_RETURN(data_, Unseal(message, request));
  if (request.has_open() != (table_ == nullptr)) {
    return Error(Reason::kBadRequest, "a Write call has one `open`, which is its first message");
  }
  RR_RETURN_IF_ERROR(grant.CheckTable(table_ != nullptr ? table_->name() : request.open().table()));
  return Resume(caller);
}

Attempt<WriteSession::State> WriteSession::Resume(const Caller& caller) {
  Attempt<State> state = Handle(*request_, caller);
  if (const Waiting* waiting = state.waiting()) {
    has_waited_ = has_waited_ || waiting->kind != Waiting::Kind::kThread;
    if (waiting->kind == Waiting::Kind::kCondition &&
        std::exchange(told_of_wait_, waiting->what) != waiting->what) {
      Respond().set_waiting_for(waiting->what);
    }
    return state;
  }
  if (std::exchange(has_waited_, false) && caller.waiter != nullptr) Unpark(*caller.waiter);
  request_.reset();
  data_ = {};
  chunk_.reset();
  return state;
}

Attempt<WriteSession::State> WriteSession::Handle(const v1::WriteRequest& request,
                                                  const Caller& caller) {
  switch (request.step_case()) {
    case v1::WriteRequest::kOpen:
      return Open(request.open(), caller);
    case v1::WriteRequest::kSchema:
      RR_RETURN_IF_ERROR(AgreeOnSchema(request.schema()));
      return State::kWantsMessage;
    case v1::WriteRequest::kChunk:
      return Store(request.chunk(), caller);
    case v1::WriteRequest::kSync:
      if (!awaited_.empty()) journal_->Hurry();
      [[fallthrough]];
    case v1::WriteRequest::kReport:
      Respond();
      return State::kWantsMessage;
    case v1::WriteRequest::kClose: {
      RR_ASSIGN_OR_RETURN(const uint64_t event, CloseStreams(*table_, ownership_));
      Await(event, /*hurry=*/true);
      return State::kClosed;
    }
    default:
      return Error(Reason::kBadRequest,
                   "the message has none of open, schema, chunk, sync, report and close");
  }
}

Attempt<WriteSession::State> WriteSession::Open(const v1::WriteRequest::Open& open,
                                                const Caller& caller) {
  if (table_ == nullptr) {
    RR_ASSIGN_OR_RETURN(table_, daemon_.catalog.Find(open.table()));
  }
  const uint64_t fingerprint = Fingerprint(CreatedWith(table_->definition()->saved.views(0)));
  if (open.table_fingerprint() != 0 && open.table_fingerprint() != fingerprint) {
    return Error(Reason::kNotFound, "table ", Quote(open.table()),
                 " has been replaced by one with other options");
  }
  Claim claim{{open.streams().begin(), open.streams().end()},
              open.writer_id(),
              open.epoch(),
              open.resume()};
  // A writer that comes back has nowhere else to go.
  if (open.epoch() == 0) {
    claim.admit_new_streams = [&] {
      return daemon_.membership.AdmitNewStreams(
          {open.candidates().begin(), open.candidates().end()});
    };
  }
  RR_ASSIGN_OR_WAIT(ownership_, OpenStreams(*table_, claim, caller));

  imported_ = open.imported();
  Await(ownership_.event, /*hurry=*/true);

  v1::WriteResponse::Opened& opened = *Respond().mutable_opened();
  opened.set_epoch(ownership_.epoch);
  opened.set_persistent(journal_ != nullptr);
  opened.set_table_fingerprint(fingerprint);
  *opened.mutable_info() = table_->Describe();
  opened.mutable_streams()->Add(ownership_.streams.begin(), ownership_.streams.end());
  return State::kWantsMessage;
}

absl::Status WriteSession::AgreeOnSchema(const v1::Layout& layout) {
  RR_ASSIGN_OR_RETURN(const Schema offered, DecodeSchema(layout));
  absl::StatusOr<std::shared_ptr<const TableSchema>> schema = table_->ProposeSchema(offered);
  if (ReasonOf(schema.status()) == Reason::kNotFound) {
    return Error(Reason::kDropped, schema.status().message());
  }
  RR_RETURN_IF_ERROR(schema.status());
  definition_ = table_->definition();
  RR_RETURN_IF_ERROR(definition_->schema->CheckFits(offered));
  wire_order_.clear();
  for (const v1::Layout::Leaf& leaf : layout.leaves()) {
    wire_order_.push_back(definition_->schema->declared.IndexOf(DecodeKey(leaf.key())).value_or(0));
  }
  return absl::OkStatus();
}

absl::StatusOr<Chunk> WriteSession::DecodeChunk(const v1::WriteRequest::Chunk& header,
                                                const Rope& data) const {
  if (definition_ == nullptr)
    return Error(Reason::kBadRequest, "`schema` must come before any chunk");
  if (header.sequence() == 0 || (accepted_ != 0 && header.sequence() != accepted_ + 1)) {
    return Error(Reason::kBadRequest, "chunk ", header.sequence(), " cannot follow chunk ",
                 accepted_);
  }
  if (header.run_streams_size() != header.run_lengths_size()) {
    return Error(Reason::kBadRequest, "the chunk has ", header.run_streams_size(),
                 " run_streams but ", header.run_lengths_size(), " run_lengths");
  }
  int64_t rows = 0;
  for (const uint32_t length : header.run_lengths()) rows += length;
  if (rows > kMaxRecordsPerCall) {
    return Error(Reason::kTooLarge, "the chunk has ", rows, " records; the limit is ",
                 kMaxRecordsPerCall);
  }
  const TableSchema& schema = *definition_->schema;
  RR_ASSIGN_OR_RETURN(std::vector<Tensor> sent, schema.declared.Split(data, rows, wire_order_));
  std::vector<Tensor> columns(schema.declared.fields().size(), Tensor(DType::kBool, {0}, {}));
  std::vector<size_t> lacking;
  for (size_t field = schema.required.fields().size(); field < columns.size(); ++field) {
    if (std::ranges::count(wire_order_, field) == 0) lacking.push_back(field);
  }
  RR_RETURN_IF_ERROR(schema.CheckDefaultsFit(lacking, rows));
  for (const size_t field : lacking) columns[field] = schema.DefaultOf(field).Repeat(rows);
  for (size_t i = 0; i < sent.size(); ++i) columns[wire_order_[i]] = std::move(sent[i]);
  std::vector<Chunk::Run> runs;
  for (int i = 0; i < header.run_streams_size(); ++i) {
    if (header.run_streams(i) >= ownership_.streams.size()) {
      return Error(Reason::kBadRequest, "a run is for stream number ", header.run_streams(i),
                   ", but the writer opened ", ownership_.streams.size());
    }
    if (header.run_lengths(i) > 0) runs.push_back({header.run_streams(i), header.run_lengths(i)});
  }
  return Chunk::FromWriter(definition_, std::move(columns), std::move(runs), header.sequence(),
                           lacking);
}

Attempt<WriteSession::State> WriteSession::Store(const v1::WriteRequest::Chunk& header,
                                                 const Caller& caller) {
  if (!chunk_) {
    if (definition_ != nullptr) {
      definition_ = table_->definition();
      if (caller.MustMoveFor(definition_->schema->WorkFor(data_.size(), 0)))
        return Waiting::ForThread();
    }
    RR_ASSIGN_OR_RETURN(chunk_, DecodeChunk(header, std::exchange(data_, {})));
    chunk_->imported = imported_;
  }
  RR_ASSIGN_OR_WAIT(const uint64_t event, WriteChunk(*table_, ownership_, *chunk_, caller));
  accepted_ = chunk_->sequence;
  Await(event, /*hurry=*/false);
  const bool was_held_back = !std::exchange(told_of_wait_, {}).empty();
  if (was_held_back || response_ || !header.quiet()) Respond().clear_waiting_for();
  return State::kWantsMessage;
}

void WriteSession::Await(uint64_t event, bool hurry) {
  if (journal_ == nullptr) {
    durable_ = accepted_;
    return;
  }
  awaited_.emplace_back(event, accepted_);
  if (hurry) journal_->Hurry();
}

void WriteSession::TellOfDiskTrouble() {
  const absl::Status disk = journal_->AdmitChange();
  if (std::exchange(told_of_disk_, !disk.ok()) || disk.ok()) return;
  Respond().set_waiting_for(absl::StrCat("the disk: ", disk.message()));
}

bool WriteSession::CatchUp(const std::shared_ptr<Waiter>& waiter) {
  for (; !awaited_.empty(); awaited_.pop_front()) {
    const auto [event, sequence] = awaited_.front();
    if (!journal_->AwaitDurable(event, waiter)) {
      TellOfDiskTrouble();
      return false;
    }
    if (std::exchange(durable_, sequence) != sequence) Respond();
  }
  return true;
}

void WriteSession::Unpark(const Waiter& waiter) {
  if (table_ != nullptr) table_->Unpark(waiter);
}

v1::WriteResponse& WriteSession::Respond() { return response_ ? *response_ : response_.emplace(); }

std::optional<v1::WriteResponse> WriteSession::TakeResponse() {
  // A writer learns its epoch only once a crash cannot take it back.
  if (!response_ || (journal_ != nullptr && journal_->durable() < ownership_.event))
    return std::nullopt;
  response_->set_accepted(reported_ = accepted_);
  response_->set_durable(durable_);
  return std::exchange(response_, {});
}

}  // namespace replayring
