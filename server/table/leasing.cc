#include "server/table/leasing.h"

#include <algorithm>

#include "common/base/limits.h"
#include "server/records/record_reader.h"
#include "server/table/receipt.h"
#include "server/table/updating.h"

namespace replayring {
namespace {

Issuer IssuerOf(const Table::Lock& lock, const View& view) {
  return {lock->name, view.name(), lock.environment().shard_index};
}

int64_t NextDeadline(const Table::Lock& lock, const Queue& queue) {
  return lock.environment().steady_micros() + queue.lease_micros;
}

disk::Event Settling(const Table::Lock& lock, const View& view, std::span<const Slice> units,
                     disk::UnitState state) {
  disk::Event event;
  disk::Event::Settle& settle = *event.mutable_settle();
  settle.set_view(view.name());
  settle.set_state(state);
  for (const auto& [slot, records] : units) {
    settle.add_streams(lock->store.streams().AtSlot(slot).serial);
    settle.add_positions(records.start);
    settle.add_counts(records.size());
  }
  return event;
}

// Its units go back to the queue, unless they have had all their tries.
void EndLease(const Table::Lock& lock, View& view, uint64_t number, bool was_seen) {
  Queue& queue = *view.queue();
  const v1::TableOptions& options = view.options();
  std::vector<Slice> spent;
  for (const Slice& unit : queue.StillLeased(number, queue.leases.Close(number))) {
    const bool is_spent = was_seen && options.has_max_deliveries() &&
                          queue.units.Find(unit)->deliveries >= options.max_deliveries();
    is_spent ? spent.push_back(unit) : queue.units.PutBack(unit, was_seen);
  }
  lock->views.WakeAdmitted(view);
  if (spent.empty()) return;
  lock.environment().warn(
      absl::StrCat("view ", Quote(view.name()), " of table ", Quote(lock->name), " has given up ",
                   spent.size(), " of its units after ", options.max_deliveries(),
                   " deliveries; the first is at position ", spent[0].records.start, " of stream ",
                   Quote(lock->store.streams().AtSlot(spent[0].slot).name)));
  lock.Commit(Settling(lock, view, spent, disk::UNIT_STATE_GIVEN_UP));
}

// Call it after a lease has got a deadline, which may be earlier than any before.
void SetAlarm(const Table::Lock& lock, Queue& queue) {
  const Environment& environment = lock.environment();
  const int64_t now = environment.steady_micros();
  const std::optional<Leases::Due> due = queue.leases.FirstDue();
  if (!due || !environment.set_alarm || (now < queue.alarm && queue.alarm <= due->deadline)) return;
  queue.alarm = due->deadline;
  environment.set_alarm(lock->name, std::max<int64_t>(due->deadline - now, 0));
}

void Renew(const Table::Lock& lock, Queue& queue, uint64_t number) {
  queue.leases.Renew(number, NextDeadline(lock, queue));
  SetAlarm(lock, queue);
}

void EndOldLeases(const Table::Lock& lock, View& view) {
  Leases& leases = view.queue()->leases;
  const int64_t now = lock.environment().steady_micros();
  for (auto due = leases.FirstDue(); due && due->deadline <= now; due = leases.FirstDue())
    EndLease(lock, view, due->number, /*was_seen=*/true);
  SetAlarm(lock, *view.queue());
}

// A view, and the tickets that a receipt has of it.
struct Presented {
  // Null unless the ticket's lease is open.
  const Leases::Lease* LeaseOf(const Ticket& ticket) const {
    return IsKnown(ticket) ? queue->leases.Find(ticket.lease) : nullptr;
  }
  bool IsKnown(const Ticket& ticket) const {
    return queue != nullptr && ticket.series == queue->leases.series();
  }

  View* view;
  // Null if the view has been altered, or made again, and is no queue.
  Queue* queue;
  std::vector<Ticket> tickets;
};

absl::StatusOr<Presented> Present(const Table::Lock& lock, const ReceiptRequest& request) {
  RR_RETURN_IF_ERROR(lock.retired());
  RR_ASSIGN_OR_RETURN(View * view, lock->FindView(request.view));
  RR_ASSIGN_OR_RETURN(std::vector<Ticket> tickets, IssuerOf(lock, *view).Read(request.receipt));
  if (view->queue() != nullptr) EndOldLeases(lock, *view);
  return Presented{view, view->queue(), std::move(tickets)};
}

// Applies the patch to the units, adds it to their event, and returns the event's data.
absl::StatusOr<Rope> PatchUnits(Table::Lock& lock, const Patch& patch, std::vector<Slice> units,
                                disk::Event::Settle& settle) {
  std::ranges::sort(units, {},
                    [](const Slice& unit) { return std::pair(unit.slot, unit.records.start); });
  RR_ASSIGN_OR_RETURN(std::vector<PlacedRows> patched, patch.ApplyWithin(units, lock->store, lock));
  std::ranges::sort(patched, {}, [](const PlacedRows& part) { return part.rows.first_row; });
  settle.mutable_fields()->Add(patch.fields().begin(), patch.fields().end());
  disk::Event::Write& write = *settle.mutable_patch();
  write.set_rows(patch.sources()[0].tensor().shape()[0]);
  for (const auto& [rows, position] : patched) {
    write.add_streams(rows.stream->serial);
    write.add_positions(position);
    write.add_first_rows(rows.first_row);
    write.add_counts(rows.count);
  }
  Rope data;
  for (const ColumnSource& source : patch.sources()) data.Append(source.tensor().bytes());
  return data.Owned();
}

bool IsStale(const Table::Lock& lock, const ViewSchema& schema, const Slice& unit,
             double min_version) {
  const Tensor versions =
      ReadField(lock->store, *schema.table, schema.version.value_or(0), {&unit, 1})
          .Cast(DType::kFloat64)
          .Contiguous();
  return std::ranges::any_of(versions.values<double>(),
                             [&](double version) { return version < min_version; });
}

}  // namespace

Attempt<Acknowledgement> Acknowledge(Table& table, const ReceiptRequest& request,
                                     const Patch* patch, const Caller& caller) {
  Table::Lock lock(table);
  Turns::Turn turn;
  if (patch != nullptr) {
    RR_ASSIGN_OR_WAIT(turn, lock.TakeTurn(Turns::Kind::kExclusive, caller));
    RR_RETURN_IF_ERROR(CheckPatchable(lock, *patch));
  }
  RR_ASSIGN_OR_RETURN(const Presented presented, Present(lock, request));
  Queue* const queue = presented.queue;
  bool is_finished = true;
  std::vector<Slice> units;
  // Each open lease, and whether it has all its units.
  std::vector<std::pair<uint64_t, bool>> ending;
  for (const Ticket& ticket : presented.tickets) {
    const Leases::Lease* lease = presented.LeaseOf(ticket);
    if (lease == nullptr) {
      is_finished =
          is_finished && presented.IsKnown(ticket) && queue->leases.WasAcknowledged(ticket.lease);
      continue;
    }
    const std::vector<Slice> leased = queue->StillLeased(ticket.lease, lease->units);
    units.insert(units.end(), leased.begin(), leased.end());
    is_finished =
        ending.emplace_back(ticket.lease, leased.size() == lease->served).second && is_finished;
    // Other calls come in while the patch is applied.
    Renew(lock, *queue, ticket.lease);
  }
  if (ending.empty()) return Acknowledgement{is_finished, is_finished ? queue->last_event : 0};

  RR_RETURN_IF_ERROR(lock.AdmitChange());
  disk::Event event = Settling(lock, *presented.view, units, disk::UNIT_STATE_FINISHED);
  Rope data;
  if (patch != nullptr) {
    RR_ASSIGN_OR_RETURN(data, PatchUnits(lock, *patch, std::move(units), *event.mutable_settle()));
  }
  for (const auto& [number, is_whole] : ending) {
    queue->leases.Close(number);
    if (is_whole) queue->leases.NoteAcknowledged(number);
  }
  queue->last_event = lock.Commit(std::move(event), nullptr, std::move(data));
  // Longer values may have taken the table past that limit.
  if (patch != nullptr && lock->store.options().has_max_bytes()) lock.CommitEvictions();
  return Acknowledgement{is_finished, queue->last_event};
}

absl::StatusOr<v1::RenewResponse> RenewLeases(Table& table, const ReceiptRequest& request) {
  const Table::Lock lock(table);
  RR_ASSIGN_OR_RETURN(const Presented presented, Present(lock, request));
  v1::RenewResponse response;
  for (const Ticket& ticket : presented.tickets) {
    if (presented.LeaseOf(ticket) == nullptr) {
      response.mutable_ended()->append(IssuerOf(lock, *presented.view).Write(ticket));
    } else {
      Renew(lock, *presented.queue, ticket.lease);
    }
  }
  if (presented.queue != nullptr)
    response.set_lease_seconds(static_cast<double>(presented.queue->lease_micros) / 1e6);
  return response;
}

absl::Status ReleaseLeases(Table& table, const ReceiptRequest& request, bool were_seen) {
  const Table::Lock lock(table);
  RR_ASSIGN_OR_RETURN(const Presented presented, Present(lock, request));
  for (const Ticket& ticket : presented.tickets) {
    if (presented.IsKnown(ticket)) EndLease(lock, *presented.view, ticket.lease, were_seen);
  }
  return absl::OkStatus();
}

void ExpireLeases(Table& table) {
  const Table::Lock lock(table);
  for (const auto& view : lock->views.all()) {
    if (view->queue() != nullptr && lock.retired().ok()) EndOldLeases(lock, *view);
  }
}

absl::StatusOr<bool> ReadyQueue(const Table::Lock& lock, View& view, int64_t slices,
                                std::optional<double> min_version) {
  constexpr size_t kStaleUnitsPerStep = 256;
  EndOldLeases(lock, view);
  if (view.queue()->leases.size() >= kMaxLeases) {
    return Error(Reason::kTooMany, "view ", Quote(view.name()), " has ", kMaxLeases,
                 " batches that are not acknowledged, which is the limit");
  }
  if (!min_version) return true;
  std::vector<Slice> stale;
  view.queue()->units.VisitQueued([&](const Slice& unit) {
    IsStale(lock, *view.definition()->schema, unit, *min_version) ? stale.push_back(unit)
                                                                  : void(--slices);
    return slices > 0 && stale.size() < kStaleUnitsPerStep;
  });
  if (!stale.empty()) lock.Commit(Settling(lock, view, stale, disk::UNIT_STATE_STALE));
  return stale.size() < kStaleUnitsPerStep;
}

void Deliver(const Table::Lock& lock, View& view, std::span<const Slice> units,
             v1::Slices& described) {
  Queue& queue = *view.queue();
  if (!view.options().has_lease()) {
    for (const Slice& unit : units) queue.units.Settle(unit, disk::UNIT_STATE_FINISHED);
    return lock->views.WakeAdmitted();
  }
  const uint64_t number =
      queue.leases.Open({units.begin(), units.end()}, NextDeadline(lock, queue));
  for (const Slice& unit : units) described.add_deliveries(queue.units.Lease(unit, number));
  described.set_receipt(IssuerOf(lock, view).Write({queue.leases.series(), number}));
  described.set_lease_seconds(view.options().lease());
  lock->store.ChargeIndexes();
  EndOldLeases(lock, view);
}

}  // namespace replayring
