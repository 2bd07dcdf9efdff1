#pragma once
#include <stdexcept>
#include <string>

namespace ferry {

// What kind of thing went wrong. The error boundary turns it into an MPI error class.
enum class Fault {
  buffer,
  count,
  type,
  rank,
  tag,
  root,
  op,
  request,
  truncated,
  range,
  epoch,
  info,
  memory,
  resource,
  device,
  capture,
  peer
};

class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& cause) : std::runtime_error(cause), fault_(fault) {}
  Fault fault() const { return fault_; }
  // Unlike a bad argument, it must not stop a call from playing its part for the other ranks.
  bool is_local_failure() const {
    return fault_ == Fault::buffer || fault_ == Fault::memory || fault_ == Fault::resource ||
           fault_ == Fault::device || fault_ == Fault::capture;
  }

 private:
  Fault fault_;
};

}  // namespace ferry
