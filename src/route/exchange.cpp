#include "route/exchange.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "gpu/pinned_pool.hpp"
#include "route/direct.hpp"
#include "route/exposure.hpp"
#include "route/letters.hpp"
#include "route/pipeline.hpp"
#include "route/relay.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"

namespace ferry::route {
namespace {

constexpr std::size_t most_steps_per_round = 256;

struct Acceptance {
  std::uint64_t transfer;
  std::uint64_t bytes;
  Method method;
  std::array<std::uint8_t, 7> unused{};
};

const char* memory_name(const End& end) {
  if (end.on_gpu != 0) return "GPU";
  return end.gpu != 0 ? "pinned" : "host";
}

}  // namespace

Exchange::Handle Exchange::enroll(bool sending, int peer, layout::Buffer buffer, gpu::StreamDependency gate) {
  auto transfer = std::allocate_shared<Transfer>(RecyclingAllocator<Transfer>());
  transfer->sending = sending;
  transfer->id = ++last_id_;
  transfer->peer = peer;
  transfer->buffer = std::move(buffer);
  transfer->gate = std::move(gate);
  transfers_.emplace(transfer->id, transfer);
  schedule(transfer, Next::poll);
  return transfer;
}

Exchange::Handle Exchange::offer(int peer, layout::Buffer buffer, gpu::StreamDependency gate) {
  const End source = end_of(buffer);
  const SharedFile::Key pool = source.gpu != 0 ? gpu::PinnedPool::instance().key() : SharedFile::Key{};
  Handle transfer = enroll(true, peer, std::move(buffer), std::move(gate));
  transfer->ticket = {links_.job.secret(), transfer->id, transfer->buffer.bytes(), source, pool,
                      links_.job.rank()};
  // Between nodes there is only one route, so the first chunks need not wait for the answer.
  if (!links_.job.is_neighbour(peer) && transfer->buffer.bytes() > 0 && may_start_early(links_)) {
    transfer->ticket.under_way = 1;
    transfer->bytes = transfer->buffer.bytes();
    transfer->method = method_between_nodes(links_.job);
    transfer->leg = leg_for(*transfer);
    // The first download hides the ticket.
    if (guarded(*transfer, [&] { return step(*transfer); }) == Next::finished) {
      transfer->ticket.failed = 1;
      finish(*transfer);
    }
  }
  return transfer;
}

Exchange::Handle Exchange::claim(const Ticket& ticket, int tag, layout::Buffer buffer,
                                 gpu::StreamDependency gate) {
  Handle transfer = enroll(false, ticket.sender, std::move(buffer), std::move(gate));
  transfer->ticket = ticket;
  transfer->ticket.secret = {};
  transfer->tag = tag;
  transfer->peer_id = ticket.transfer;
  transfer->bytes = std::min<std::size_t>(ticket.bytes, transfer->buffer.bytes());
  return transfer;
}

// Whatever goes wrong, the peer hears of it.
template <class Work>
Next Exchange::guarded(Transfer& transfer, const Work& work) {
  try {
    return work();
  } catch (const Refusal& refusal) {
    if (transfer.sending) {
      transfer.leg.reset();
      links_.channel.send(transfer.peer, transfer.note(Verb::refuse),
                          [&](Writer& out) { out.put(std::uint8_t{refusal.lasting}); });
    } else {
      retreat(transfer, refusal.lasting);
    }
    return Next::poll;
  } catch (const std::exception&) {
    transfer.failure = std::current_exception();
    transfer.leg.reset();
    links_.channel.send(transfer.peer, transfer.note(Verb::done));
    return Next::finished;
  }
}

bool Exchange::advance() {
  const bool heard =
      links_.channel.receive([this](int peer, const Note& note, Reader& body) { hear(peer, note, body); });
  const std::size_t before = transfers_.size();
  const auto run_first_of = [&](std::deque<Handle>& queue) {
    const Handle transfer = std::move(queue.front());
    queue.pop_front();
    transfer->queued = false;
    if (transfer->finished) return true;
    const Next next = guarded(*transfer, [&] { return step(*transfer); });
    if (next == Next::room && &queue == &short_of_room_) {
      transfer->queued = true;
      queue.push_front(transfer);
      return false;
    }
    schedule(transfer, next);
    return true;
  };
  for (std::size_t left = std::min(runnable_.size(), most_steps_per_round); left > 0; --left)
    run_first_of(runnable_);
  while (!short_of_room_.empty() && run_first_of(short_of_room_)) {
  }
  links_.channel.flush();
  return heard || transfers_.size() != before;
}

void Exchange::schedule(const Handle& transfer, Next next) {
  if (next == Next::finished) return finish(*transfer);
  if (next == Next::note || std::exchange(transfer->queued, true)) return;
  (next == Next::room ? short_of_room_ : runnable_).push_back(transfer);
}

void Exchange::finish(Transfer& transfer) {
  transfer.leg.reset();
  transfer.mark_complete();
  transfer.finished = true;
  transfers_.erase(transfer.id);
  if (transfer.method != Method::local || transfer.sending) return;
  const auto send = transfers_.find(transfer.peer_id);
  if (send != transfers_.end() && send->second->complete) transfers_.erase(send);
}

Next Exchange::step(Transfer& transfer) {
  if (transfer.leg) return transfer.leg->step();
  // The sender asks while its ticket is on the way. The receiver accepts only once it is ready,
  // so that no chunk ever waits for an application's kernel.
  const bool ready = transfer.gate_open();
  if (transfer.sending) return Next::note;
  return ready ? accept(transfer) : Next::poll;
}

Next Exchange::accept(Transfer& transfer) {
  if (transfer.ticket.failed != 0) {
    transfer.note_peer_failure({.failed = 1});
    return Next::finished;
  }
  End target;
  transfer.unless_failed([&] { return (target = end_of(transfer.buffer)).on_gpu != 0; });
  const bool under_way = transfer.ticket.under_way != 0;
  if (!under_way && (transfer.bytes == 0 || transfer.failure)) {
    Note nothing_taken = transfer.note(Verb::done);
    nothing_taken.failed = 0;
    links_.channel.send(transfer.peer, nothing_taken);
    return Next::finished;
  }
  std::string reasons;
  if (links_.job.is_neighbour(transfer.peer)) {
    const Situation situation{
        transfer.ticket,     target, transfer.bytes, links_.job.rank(), links_.peers[transfer.peer],
        transfer.attempt > 0};
    const Plan chosen = plan(situation, settings().log_routes ? &reasons : nullptr);
    transfer.method = chosen.method;
    transfer.why_not_faster = chosen.first_refusal;
  } else {
    transfer.method = method_between_nodes(links_.job);
    if (settings().log_routes) reasons = "the sender is on another node";
  }
  if (settings().log_routes) {
    say(fmt::format("receive {} B from rank {}, tag {}, {} to {}: {} ({})", transfer.bytes, transfer.peer,
                    transfer.tag, memory_name(transfer.ticket.source), memory_name(target),
                    name_of(route_of(transfer.method)), reasons));
  }
  if (transfer.method != Method::local && !under_way) {
    const Acceptance acceptance{transfer.id, transfer.bytes, transfer.method};
    links_.channel.send(transfer.peer, transfer.note(Verb::accept),
                        [&](Writer& out) { out.put(acceptance); });
  }
  transfer.leg = leg_for(transfer);
  return transfer.leg->step();
}

std::unique_ptr<Leg> Exchange::leg_for(Transfer& transfer) {
  switch (transfer.method) {
    case Method::local: return copy_locally(transfers_.at(transfer.peer_id), transfer);
    case Method::sender_copies:
      return transfer.sending ? copy_mapped(links_, transfer) : expose(links_, transfer);
    case Method::receiver_copies:
      return transfer.sending ? expose(links_, transfer) : copy_mapped(links_, transfer);
    case Method::through_device:
    case Method::through_shared: return relay(links_, transfer);
    default: return pipeline(links_, transfer);
  }
}

// Only the ipc route ever refuses once it has been accepted.
void Exchange::retreat(Transfer& transfer, bool lasting) {
  transfer.leg.reset();
  ++transfer.attempt;
  if (lasting) links_.peers[transfer.peer].ipc_refused = true;
}

void Exchange::hear(int peer, const Note& note, Reader& body) {
  if (note.verb >= Verb::freed) {
    try {
      if (note.verb == Verb::freed) links_.imports.forget(peer, body.get<std::uint64_t>());
      if (note.verb == Verb::table) keep_table(links_.peers[peer], body);
      if (note.verb == Verb::forget_tables) links_.peers[peer].tables_received = std::make_shared<Tables>();
      if (note.verb == Verb::letter) deliver_letter(links_, peer, note.transfer, body);
    } catch (const std::exception& error) {
      say(error.what());  // a message that needs the table fails when it does not find it
    }
    return;
  }
  const auto found = transfers_.find(note.transfer);
  if (found == transfers_.end() || found->second->peer != peer) return;
  const Handle transfer = found->second;
  schedule(transfer, guarded(*transfer, [&] {
             hear_about(*transfer, note, body);
             return note.verb == Verb::done ? Next::finished : Next::poll;
           }));
}

void Exchange::hear_about(Transfer& transfer, const Note& note, Reader& body) {
  if (note.verb == Verb::done) return transfer.note_peer_failure(note);
  if (note.verb == Verb::accept && transfer.sending) {
    const auto acceptance = body.get<Acceptance>();
    transfer.peer_id = acceptance.transfer;
    if (acceptance.bytes > transfer.buffer.bytes() || acceptance.method == Method::local ||
        acceptance.method > Method::native) {
      throw Error(Fault::peer, "a peer broke the protocol");
    }
    transfer.leg.reset();
    transfer.attempt = note.attempt;
    transfer.bytes = acceptance.bytes;
    transfer.method = acceptance.method;
    transfer.leg = leg_for(transfer);
  } else if (note.attempt == transfer.attempt && transfer.leg) {
    if (note.verb == Verb::refuse) return retreat(transfer, body.get<std::uint8_t>() != 0);
    transfer.leg->hear(note, body);
  }
}

bool Exchange::moving() const {
  return links_.channel.sending() || std::ranges::any_of(transfers_, [](const auto& item) {
           return !item.second->sending || item.second->peer_id != 0;
         });
}

std::vector<gpu::Imports::Handle> Exchange::sweep(bool in_pause) {
  for (const gpu::Exports::Freed& freed : links_.exports.collect_freed()) {
    links_.channel.send(freed.peer, {Verb::freed}, [&](Writer& out) { out.put(freed.id); });
  }
  links_.channel.flush();
  return links_.imports.take_forgotten(in_pause);
}

}  // namespace ferry::route
