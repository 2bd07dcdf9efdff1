#include "transport/stream/proxy.hpp"

#include "runtime/engine.hpp"

namespace ferry::transport {
namespace {

constinit int proxies = 0, passing_proxies = 0;

// One side's talk with the other. In a graph each message of data is acknowledged, and each side ends with an
// empty message, which carries its failure.
class Proxy : Immovable {
 public:
  Proxy(SlotEndPtr end, int peer, Topic topic)
      : end_(std::move(end)), peer_(peer), topic_(topic), inbox_(topic) {
    count(1);
  }
  ~Proxy() { count(-1); }

  Task<> carry_out() {
    for (bool goes_on = true; goes_on;) {
      co_await Until([&] { return is_left() || end_->may_go_on(); });
      if (has_failed() || !end_->may_go_on()) break;
      send(&op_, peer_, topic_, {pointer_to(end_->data), end_->shape.bytes});
      if (!end_->shape.repeats) co_return;
      end_->set_flags(false);
      const ControlMessage acknowledgement = co_await inbox_.receive(op_, peer_);
      goes_on = !is_last(acknowledgement);
    }
    co_await take_leave();
  }

  Task<> carry_in() {
    for (;;) {
      Inbox::Arrival arrival = inbox_.receive(op_, peer_);
      co_await Until([&] { return arrival.await_ready() || (end_->shape.repeats && is_left()); });
      if (!arrival.await_ready()) break;
      const ControlMessage message = arrival.await_resume();
      if (is_last(message)) break;
      co_await Until([&] { return is_left() || end_->may_go_on(); });
      if (!end_->may_go_on()) break;
      std::memcpy(pointer_to(end_->data), message.body().get_bytes(end_->shape.bytes).data(),
                  end_->shape.bytes);
      end_->set_flags(true);
      if (!end_->shape.repeats) co_return end_->own().mark_ended(end_->segments());
      send(&op_, peer_, topic_, bytes_of(std::byte{1}));
    }
    co_await take_leave();
  }

 private:
  void count(int change) const {
    proxies += change;
    passing_proxies += repeats_ ? 0 : change;
  }
  bool has_failed() const {
    return end_->any_counterpart([](PartyView party) { return party.stopped() == Stop::failed; });
  }
  // A writer that does not repeat lets go once it has filled the slot, perhaps before every flag shows that.
  bool is_left() const {
    return end_->any_counterpart(
        [&](PartyView party) { return party.stopped() != Stop::no || (repeats_ && party.released()); });
  }
  bool is_last(const ControlMessage& message) { return peer_has_left_ = message.body().left() == 0; }

  Task<> take_leave() {
    if (op_.failed() || !repeats_) end_->own().stop(Stop::failed);
    if (has_failed() || !repeats_) op_.fail(Fault::device, "its stream could not move the data");
    if (repeats_ || !end_->writes()) send(&op_, peer_, topic_);
    end_.reset();
    while (repeats_ && !peer_has_left_) {
      const ControlMessage message = co_await inbox_.receive(op_, peer_);
      is_last(message);
    }
  }

  SlotEndPtr end_;
  const bool repeats_ = end_->shape.repeats;
  int peer_;
  Topic topic_;
  OperationContext op_;
  Inbox inbox_;
  bool peer_has_left_ = false;
};

Task<> run_proxy(std::unique_ptr<Proxy> proxy, bool outwards) {
  co_await mpi_thread();
  Task<> work = outwards ? proxy->carry_out() : proxy->carry_in();
  co_await work;
}

}  // namespace

void start_proxy(SlotEndPtr end, int peer, const SlotName& name) {
  spawn(run_proxy(std::make_unique<Proxy>(std::move(end), peer, proxy_topic(name)), true));
}

SlotEndPtr open_through_proxy(int peer, const SlotName& name, gpu::Context& context) {
  NewSlot slot = take_slot(context, {name.bytes, 1, name.repeats != 0});
  if (!slot.end) return nullptr;
  SlotEndPtr end = open_slot(engine().job.rank(), {},
                             {slot.end->shape.token, name.bytes, slot.place, 0, name.repeats}, &context);
  end->peers.back() = peer;
  spawn(run_proxy(std::make_unique<Proxy>(std::move(slot.end), peer, proxy_topic(name)), false));
  return end;
}

bool any_proxies() { return proxies > 0; }
bool any_passing_proxies() { return passing_proxies > 0; }

}  // namespace ferry::transport
