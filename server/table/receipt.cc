#include "server/table/receipt.h"

#include <xxhash.h>

#include <algorithm>

#include "common/base/errors.h"
#include "common/base/limits.h"

namespace replayring {
namespace {

struct TicketBytes {
  // The shard, and above its 16 bits a hash of all else and of the view's name.
  uint64_t shard_and_check;
  Ticket ticket;
};
static_assert(sizeof(TicketBytes) == 24);

}  // namespace

std::string Issuer::Write(const Ticket& ticket) const {
  const std::string text = absl::StrCat(shard, " ", ticket.series, " ", ticket.lease, " ",
                                        table.size(), " ", table, view);
  const TicketBytes bytes{XXH3_64bits(text.data(), text.size()) << 16 | shard, ticket};
  return {reinterpret_cast<const char*>(&bytes), sizeof(bytes)};
}

absl::StatusOr<std::vector<Ticket>> Issuer::Read(absl::string_view receipt) const {
  if (receipt.size() > kMaxLeases * sizeof(TicketBytes))
    return Error(Reason::kTooLarge, "the receipt has more than ", kMaxLeases, " tickets");
  std::vector<Ticket> tickets;
  do {
    TicketBytes bytes{};
    const absl::string_view given = receipt.substr(0, sizeof(bytes));
    std::ranges::copy(given, reinterpret_cast<char*>(&bytes));
    const auto from = static_cast<uint16_t>(bytes.shard_and_check);
    if (Issuer{table, view, from}.Write(bytes.ticket) != given) {
      return Error(Reason::kBadRequest, "the receipt is damaged, or is not from view ", Quote(view),
                   " of table ", Quote(table));
    }
    if (from == shard) tickets.push_back(bytes.ticket);
    receipt.remove_prefix(given.size());
  } while (!receipt.empty());
  if (tickets.empty())
    return Error(Reason::kBadRequest, "the receipt has no ticket of shard ", shard);
  std::ranges::sort(tickets);
  tickets.erase(std::ranges::unique(tickets).begin(), tickets.end());
  return tickets;
}

}  // namespace replayring
