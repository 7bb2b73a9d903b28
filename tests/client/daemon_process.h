#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace replayring {

// A real daemon on loopback, for as long as this exists.
class DaemonProcess {
 public:
  explicit DaemonProcess(const std::string& listen = "127.0.0.1:0",
                         const std::vector<std::string>& flags = {});
  // Also fails the test unless a daemon that was not killed exits cleanly.
  ~DaemonProcess();
  DaemonProcess(const DaemonProcess&) = delete;
  DaemonProcess& operator=(const DaemonProcess&) = delete;

  const std::string& address() const { return address_; }
  // These return once the process has changed its state.
  void Pause() const;
  void Resume() const;
  void Kill();

 private:
  pid_t pid_ = 0;
  int input_ = -1;
  std::string address_;
};

}  // namespace replayring
