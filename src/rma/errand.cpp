#include "rma/errand.hpp"

#include <fmt/format.h>

#include "rma/arithmetic.hpp"
#include "rma/service.hpp"
#include "route/exposure.hpp"
#include "support/settings.hpp"
#include "team/scratch.hpp"

namespace ferry::rma {
namespace {

// A stretch of a buffer's packed form as a buffer of its own: the bytes themselves, or room for them.
class Piece {
 public:
  Piece(team::Effort& effort, const layout::Buffer& whole, std::size_t at, std::size_t bytes) {
    if (whole.bytes() == 0 || (at == 0 && bytes == whole.bytes())) {
      buffer = whole;
    } else if (whole.layout().contiguous()) {
      buffer =
          whole.part(at, layout::Layout(bytes).shifted(whole.layout().origin() + narrow<std::int64_t>(at)));
    } else {
      effort.attempt(
          [&] { scratch_ = team::Scratch::near(bytes, whole.touches_gpu() ? whole.context() : nullptr); });
      buffer = scratch_.holding(layout::Layout(bytes));
    }
  }
  bool is_copy() const { return scratch_.start() != 0; }

  layout::Buffer buffer;

 private:
  team::Scratch scratch_;
};

}  // namespace

Errand::Errand(Service& service, const Access& access, Spot spot, MPI_Datatype element)
    : service_(service),
      call_(access.name),
      rank_(access.rank),
      has_request_(access.has_request),
      order_{access.verb, 0, 0, spot.base, 0, access.bytes()},
      spot_(std::move(spot)),
      serial_(service.next_serial()) {
  const auto admitted = [&](const datatype::Data& data) {
    if (data.count == 0) return layout::Buffer();
    effort_.admit(data);
    return effort_.buffer_of(data);
  };
  origin_ = admitted(access.origin);
  compare_ = admitted(access.compare);
  result_ = admitted(access.result);
  if (effort_.failed()) std::rethrow_exception(effort_.failure());
  if (rank_ == service.rank()) own_window_ = service.holdings().dependency();
  if (access.is_atomic()) {
    order_.op = code_of_op(access.op);
    order_.element = code_of_element(element);
    element_bytes_ = datatype::Data{nullptr, 1, element}.bytes();
    place_ = service.line_to(rank_).join();
  }
  task_.emplace(run());
}

bool Errand::advance() noexcept {
  if (!task_->await_ready()) return false;
  effort_.catching([&] { task_->await_resume(); });
  task_.reset();
  import_.reset();
  give_up_place();
  if (!effort_.failed())
    effort_.catching([&] {
      report(call_, rank_, effort_.record,
             {effort_.route_taken, order_.bytes, effort_.host_bytes, effort_.why});
    });
  return effort_.over = true;
}

message::State Errand::poll() const {
  if (!effort_.over) return message::State::with_ferry;
  if (effort_.failed()) std::rethrow_exception(effort_.failure());
  return message::State::complete;
}

void Errand::give_up_place() {
  if (std::exchange(place_, std::nullopt)) service_.line_to(rank_).move_on();
}

team::Task<> Errand::run() {
  co_await effort_.gate_open();
  co_await team::Until([&] {
    bool open = true;
    effort_.attempt([&] { open = own_window_.satisfied(); });
    return open && !service_.epochs().awaits_post(rank_) &&
           (!place_ || service_.line_to(rank_).is_first(*place_));
  });
  if (order_.verb >= Verb::accumulate) {
    effort_.took(Route::served, "the target makes atomic calls one at a time");
    co_await order_in_pieces();
    co_return;
  }
  gpu::Completion completion;
  const char* why_not = nullptr;
  effort_.attempt([&] { why_not = copy_directly(completion); });
  co_await copies_of(effort_, completion);
  if (why_not == nullptr) co_return;
  effort_.took(Route::served, why_not);
  co_await order(0, order_.bytes, origin_, result_);
}

const char* Errand::copy_directly(gpu::Completion& completion) try {
  const layout::Buffer& own = order_.verb == Verb::put ? origin_ : result_;
  layout::Buffer theirs;
  if (rank_ == service_.rank()) {
    theirs = service_.holdings().locate(spot_.base, spot_.layout);
    effort_.took(Route::self, "the rank is its own target");
  } else {
    const int peer = service_.job_rank(rank_);
    route::Links& links = team::Effort::links();
    if (!links.job.is_neighbour(peer)) return "the target is on another node";
    if (!settings().allow_ipc) return "FERRY_ROUTES leaves ipc out";
    if (spot_.allocation.bytes == 0 || links.peers[peer].ipc_refused)
      return "the target's memory cannot be mapped";
    gpu::Context* const context = own.context() != nullptr ? own.context() : service_.holdings().context();
    if (context == nullptr) return "this rank has no GPU memory in the call or the window";
    import_ = route::import_from(links, peer, spot_.allocation, *context);
    const Address base = import_->translate(spot_.base);
    if (!import_->memory().covers(displaced(base, spot_.layout.low()), displaced(base, spot_.layout.high())))
      throw Error(Fault::peer, "a peer described its window wrongly");
    SmallList<layout::Run> runs;
    runs.push_back({0, spot_.layout.bytes(), base, import_->memory()});
    theirs = {spot_.layout, std::move(runs)};
    effort_.took(Route::ipc, "one copy, with the target's memory mapped");
  }
  const bool puts = order_.verb == Verb::put;
  layout::copy({puts ? own : theirs}, {puts ? theirs : own}, order_.bytes, completion);
  return nullptr;
} catch (const route::Refusal& refusal) {
  if (refusal.lasting) team::Effort::links().peers[service_.job_rank(rank_)].ipc_refused = true;
  return "the driver refused to map the target's memory";
}

// The target holds two copies of a piece, which must fit its device pool.
team::Task<> Errand::order_in_pieces() {
  if (order_.verb == Verb::swap) {
    team::Scratch both;
    effort_.attempt([&] { both = team::Scratch::on_host(2 * order_.bytes, effort_.context()); });
    const layout::Buffer pair = both.holding(layout::Layout(2 * order_.bytes));
    gpu::Completion completion;
    effort_.copy({origin_}, {pair}, order_.bytes, completion);
    effort_.copy({compare_}, {pair, order_.bytes}, order_.bytes, completion);
    co_await copies_of(effort_, completion);
    co_await order(0, order_.bytes, pair, result_);
    co_return;
  }
  const std::size_t most =
      narrow<std::size_t>(team::Effort::terms().round_bytes) / 2 / element_bytes_ * element_bytes_;
  for (std::size_t at = 0; at < order_.bytes && !effort_.failed(); at += most) {
    const std::size_t bytes = std::min(most, order_.bytes - at);
    const Piece out(effort_, origin_, at, bytes);
    const Piece in(effort_, result_, at, bytes);
    team::Task<> packing = copy_and_wait(effort_, {origin_, at}, {out.buffer}, out.is_copy() ? bytes : 0);
    co_await packing;
    co_await order(at, bytes, out.buffer, in.buffer);
    team::Task<> unpacking = copy_and_wait(effort_, {in.buffer}, {result_, at}, in.is_copy() ? bytes : 0);
    co_await unpacking;
  }
}

team::Task<> Errand::order(std::size_t at, std::size_t bytes, const layout::Buffer& out,
                           const layout::Buffer& in) {
  const int peer = service_.job_rank(rank_);
  Payload payload;
  co_await payload.load(effort_, peer, out);
  if (effort_.failed()) co_return;
  service_.write(rank_, Subject::order, serial_, [&](Writer& letter) {
    letter.put(Order{order_.verb, order_.op, order_.element, order_.base, at, bytes});
    route::write_layout(team::Effort::links(), peer, spot_.layout, letter);
    payload.write(letter);
  });
  if (at + bytes == order_.bytes) give_up_place();
  co_await team::Until([&] { return reply_.has_value(); });
  const route::Letter reply = *std::exchange(reply_, std::nullopt);
  Reader body(reply.body);
  effort_.catching([&] { read_outcome(body); });
  co_await Payload::unload(effort_, peer, body, in);
  co_await payload.delivered(effort_);
}

void Errand::read_outcome(Reader& in) {
  const auto outcome = in.get<Outcome>();
  const std::vector<char> text = in.get_all<char>(outcome.text_bytes);
  if (outcome.failed == 0) return;
  throw Error(
      outcome.fault == Fault::range ? Fault::range : Fault::peer,
      fmt::format("{} failed at rank {}: {}", call_, rank_, std::string_view(text.data(), text.size())));
}

}  // namespace ferry::rma
