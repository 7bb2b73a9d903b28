#pragma once

#include <cstdint>

#include "server/table/table_state.h"

namespace replayring {

// A table's part of what all tables will hold when they are full. It warns once if that will not
// fit into memory.
class Forecast {
 public:
  explicit Forecast(const Environment& environment) : environment_(environment) {}
  ~Forecast() { environment_.pool.budget().Forecast(-bytes_); }
  Forecast(const Forecast&) = delete;
  Forecast& operator=(const Forecast&) = delete;

  // It is cheap enough to call after every change.
  void Update(const TableState& table, bool is_dropped);

 private:
  const Environment& environment_;
  int64_t bytes_ = 0;
  bool has_warned_ = false;
};

}  // namespace replayring
