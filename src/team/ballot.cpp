#include "team/ballot.hpp"

namespace ferry::team {

Ballot::Ballot(Mapping shared, std::size_t seats, std::size_t own_seat)
    : shared_(std::move(shared)),
      papers_(reinterpret_cast<Paper*>(pointer_to(shared_.start())), papers_per_seat * seats),
      pigeonholes_(shared_.start() + paper_bytes(seats), seats, own_seat),
      own_seat_(own_seat) {
  if (shared_.bytes() < bytes_for(seats)) throw Error(Fault::peer, "a peer shared too little memory");
}

void Ballot::cast(std::uint64_t word, std::uint64_t gpu) {
  ++round_;
  heard_ = 0;
  Paper& own = paper(own_seat_);
  own.word = word;
  own.gpu = gpu;
  own.round.store(round_, std::memory_order_release);
}

bool Ballot::counted() {
  for (; heard_ < papers_.size() / papers_per_seat; ++heard_) {
    if (paper(heard_).round.load(std::memory_order_acquire) != round_) return false;
  }
  return true;
}

bool Ballot::counted_soon() {
  constexpr int most_looks = 64;
  for (int looks = 0; looks < most_looks && !counted(); ++looks) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  return counted();
}

std::uint64_t Ballot::tally() const {
  std::uint64_t all = 0;
  for (std::size_t seat = 0; seat < heard_; ++seat) all |= paper(seat).word;
  return all;
}

}  // namespace ferry::team
