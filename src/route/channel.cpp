#include "route/channel.hpp"

#include <algorithm>

namespace ferry::route {

Channel::Channel(MPI_Comm control) : control_(control) {
  check_mpi(PMPI_Recv_init(inbox_.data(), narrow<int>(inbox_.size()), MPI_BYTE, MPI_ANY_SOURCE, note_tag,
                           control_, &listening_));
  check_mpi(PMPI_Start(&listening_));
}

void Channel::close() {
  PMPI_Cancel(&listening_);
  PMPI_Wait(&listening_, MPI_STATUS_IGNORE);
  PMPI_Request_free(&listening_);
}

std::vector<std::byte>& Channel::outgoing(int peer) {
  std::vector<std::byte>& out = peers_[peer].out;
  if (out.empty()) unsent_.push_back(peer);
  return out;
}

void Channel::launch(int peer) {
  if (spare_.empty()) spare_.emplace_back();
  Flight& flight = in_flight_.emplace_back(std::move(spare_.back()));
  spare_.pop_back();
  flight.bytes.swap(peers_[peer].out);
  for (std::size_t at = 0; at < flight.bytes.size(); at += inbox_.size()) {
    const int bytes = narrow<int>(std::min(inbox_.size(), flight.bytes.size() - at));
    check_mpi(PMPI_Isend(&flight.bytes[at], bytes, MPI_BYTE, peer, note_tag, control_,
                         &flight.requests.emplace_back(MPI_REQUEST_NULL)));
  }
}

void Channel::flush() {
  while (!unsent_.empty()) {
    const int peer = unsent_.back();
    unsent_.pop_back();
    launch(peer);
  }
  while (!in_flight_.empty()) {
    Flight& oldest = in_flight_.front();
    int done = 0;
    check_mpi(PMPI_Testall(narrow<int>(oldest.requests.size()), oldest.requests.data(), &done,
                           MPI_STATUSES_IGNORE));
    if (done == 0) return;
    oldest.bytes.clear();
    oldest.requests.clear();
    if (spare_.size() < 16 && oldest.bytes.capacity() <= 64 * KiB) spare_.push_back(std::move(oldest));
    in_flight_.pop_front();
  }
}

bool Channel::receive(const Listener& listener) {
  constexpr int most_per_round = 64;
  int heard = 0;
  for (; heard < most_per_round; ++heard) {
    int arrived = 0;
    MPI_Status status;
    check_mpi(PMPI_Test(&listening_, &arrived, &status));
    if (arrived == 0) break;
    deliver(status.MPI_SOURCE, received_bytes(status), listener);
  }
  return heard > 0;
}

void Channel::deliver(int peer, std::size_t bytes, const Listener& listener) {
  std::vector<std::byte>& in = peers_[peer].in;
  in.insert(in.end(), inbox_.begin(), inbox_.begin() + narrow<std::ptrdiff_t>(bytes));
  check_mpi(PMPI_Start(&listening_));
  std::span<const std::byte> left(in);
  while (left.size() >= sizeof(Note)) {
    const auto note = Reader(left).get<Note>();
    if (left.size() - sizeof note < note.body_bytes) break;
    Reader body(left.subspan(sizeof note, note.body_bytes));
    listener(peer, note, body);
    left = left.subspan(sizeof note + note.body_bytes);
  }
  in.erase(in.begin(), in.end() - narrow<std::ptrdiff_t>(left.size()));
}

}  // namespace ferry::route
