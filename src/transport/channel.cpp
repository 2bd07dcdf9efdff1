#include "transport/channel.hpp"

#include "runtime/progress.hpp"

namespace ferry::transport {

Channel::Channel(const Job& job, Listener listener) : job_(job), listener_(listener) {
  const Node& node = job.node();
  for (std::size_t i = 0; node.ranks().size() > 1 && i < node.ranks().size(); ++i) {
    rings_.push_back({{node.ranks()[i], {}, {}},
                      ShmRing(node.ring_to(i)),
                      ShmRing(node.ring_from(i)),
                      &node.state_at(i).doorbell});
  }
  check_mpi(PMPI_Recv_init(inbox_.data(), sizeof inbox_, MPI_BYTE, MPI_ANY_SOURCE, channel_tag, job.control(),
                           &listening_));
  check_mpi(PMPI_Start(&listening_));
}

Channel::~Channel() {
  PMPI_Cancel(&listening_);
  PMPI_Wait(&listening_, MPI_STATUS_IGNORE);  // which is local, after a cancel
  free_own_request(&listening_);
}

Channel::RingLink* Channel::ring_to(int peer) {
  const std::size_t index = job_.node().index_of(peer);
  return index < rings_.size() ? &rings_[index] : nullptr;
}

Channel::Link& Channel::link_to(int peer) {
  if (RingLink* const ring = ring_to(peer)) return *ring;
  return links_.try_emplace(peer, Link{peer, {}, {}}).first->second;
}

// A peer must empty a full ring, whatever is in it.
bool Channel::write_ring(RingLink& link) {
  const std::size_t written =
      link.dead ? link.out.size() - link.sent : link.to.write(std::span(link.out).subspan(link.sent));
  link.collected = 0;
  const bool all = (link.sent += written) == link.out.size();
  link.doorbell->tell(all ? std::exchange(link.news, 0) : Doorbell::work);
  if (written > 0 && !all) ++steps_taken;
  if (link.sent > link.out.size() / 2)
    link.out.erase(link.out.begin(), link.out.begin() + narrow<std::ptrdiff_t>(std::exchange(link.sent, 0)));
  return all;
}

void Channel::written(int peer, std::uint32_t news, bool in_burst) {
  RingLink* const ring = ring_to(peer);
  if (ring != nullptr) ring->news |= news;
  const bool leaves = ring != nullptr && (!in_burst || ++ring->collected >= tuning::most_messages_in_burst);
  if ((leaves && write_ring(*ring)) || std::exchange((ring != nullptr ? *ring : link_to(peer)).listed, true))
    return;
  unsent_.push_back(peer);
  note_sending();
}

void Channel::send_packets(int peer, std::vector<std::byte> bytes, bool synchronously) {
  Packets& packets = packets_.emplace_back(Packets{std::move(bytes), {}});
  ++packets_sent_;
  for (std::size_t at = 0; at < packets.bytes.size(); at += sizeof inbox_) {
    const int count = narrow<int>(std::min(sizeof inbox_, packets.bytes.size() - at));
    MPI_Request* const request = &packets.requests.emplace_back(MPI_REQUEST_NULL);
    check_mpi(
        synchronously
            ? PMPI_Issend(&packets.bytes[at], count, MPI_BYTE, peer, channel_tag, job_.control(), request)
            : PMPI_Isend(&packets.bytes[at], count, MPI_BYTE, peer, channel_tag, job_.control(), request));
  }
}

std::uint64_t Channel::send_synchronously(int peer, std::vector<std::byte> message) {
  send_packets(peer, std::move(message), true);
  note_sending();
  return packets_sent_;
}

void Channel::flush() {
  std::erase_if(unsent_, [&](int peer) {
    Link& link = link_to(peer);
    RingLink* const ring = ring_to(peer);
    if (ring == nullptr && !may_call_mpi()) return false;
    if (ring == nullptr) send_packets(peer, std::exchange(link.out, {}), false);
    link.listed = ring != nullptr && !write_ring(*ring);
    wants_polling = wants_polling || link.listed;
    return !link.listed;
  });
  for (int done = 1; done != 0 && !packets_.empty() && may_call_mpi();) {
    std::vector<MPI_Request>& oldest = packets_.front().requests;
    check_mpi(PMPI_Testall(narrow<int>(oldest.size()), oldest.data(), &done, MPI_STATUSES_IGNORE));
    if (done != 0) packets_.pop_front();
  }
  note_sending();
}

void Channel::note_sending() {
  if (std::exchange(counted_as_urgent_, sending()) != sending()) count_urgent(sending() ? 1 : -1);
}

void Channel::deliver(Link& link) {
  ++steps_taken;
  link.in.erase(link.in.begin(), link.in.begin() + narrow<std::ptrdiff_t>(listener_(link.peer, link.in)));
}

void Channel::read_rings() {
  for (RingLink& ring : rings_) {
    if (ring.peer != job_.rank() && ring.from.read(ring.in)) deliver(ring);
  }
}

// What a peer wrote before it died is still delivered.
bool Channel::take_roll_call() {
  bool found = false;
  for (std::size_t i = 0; i < rings_.size(); ++i) {
    if (rings_[i].dead || !job_.node().has_died(i)) continue;
    if (rings_[i].from.read(rings_[i].in)) deliver(rings_[i]);
    found = any_died_ = rings_[i].dead = true;
  }
  return found;
}

// It takes all that has come, so that the copies which follow share a batch. The inbox is cleared only after
// its message has had its effect, for a thread that looks at both without the lock.
void Channel::read_packets() {
  if (job_.solitary()) return;
  for (std::size_t left = tuning::packets_per_round; left > 0; --left) {
    int arrived = 0;
    MPI_Status status;
    check_mpi(PMPI_Test(&listening_, &arrived, &status));
    if (arrived == 0) return;
    Link& link = links_.try_emplace(status.MPI_SOURCE, Link{status.MPI_SOURCE, {}, {}}).first->second;
    const auto bytes = std::as_bytes(std::span(inbox_)).first(received_bytes(status));
    link.in.insert(link.in.end(), bytes.begin(), bytes.end());
    deliver(link);
    std::atomic_ref(inbox_[0]).store(0);
    check_mpi(PMPI_Start(&listening_));
  }
}

}  // namespace ferry::transport
