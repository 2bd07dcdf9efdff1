#include "team/pigeonholes.hpp"

#include <algorithm>

#include "support/wire.hpp"

namespace ferry::team {

Pigeonholes::Pigeonholes(Address shared, std::size_t seats, std::size_t own_seat)
    : holes_(reinterpret_cast<Hole*>(pointer_to(shared)), seats), own_seat_(own_seat) {}

void Pigeonholes::begin_round() {
  ++round_;
  outgoing_.clear();
}

bool Pigeonholes::put(std::size_t reader, std::span<const std::byte> letter) {
  if (outgoing_.size() + sizeof(Label) + letter.size() > sizeof(Hole::letters)) return false;
  Writer out(outgoing_);
  out.put(Label{narrow<std::uint32_t>(reader), narrow<std::uint32_t>(letter.size())});
  out.put_all(letter);
  return true;
}

void Pigeonholes::publish() {
  Hole& own = holes_[own_seat_];
  std::ranges::copy(outgoing_, own.letters.begin());
  own.bytes = outgoing_.size();
  own.round.store(round_, std::memory_order_release);
}

bool Pigeonholes::published(std::size_t writer) const {
  return holes_[writer].round.load(std::memory_order_acquire) == round_;
}

std::optional<std::span<const std::byte>> Pigeonholes::take(std::size_t writer) {
  const Hole& hole = holes_[writer];
  const auto used = Reader(hole.letters).get_bytes(hole.bytes);
  incoming_.assign(used.begin(), used.end());
  for (Reader in(incoming_); in.left() > 0;) {
    const auto label = in.get<Label>();
    const auto letter = in.get_bytes(label.bytes);
    if (label.reader == own_seat_) return letter;
  }
  return std::nullopt;
}

}  // namespace ferry::team
