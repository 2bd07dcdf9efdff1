#include "rma/service.hpp"

#include "rma/polled_windows.hpp"
#include "rma/target.hpp"
#include "runtime/engine.hpp"
#include "transport/agreement.hpp"
#include "transport/remote_buffer.hpp"
#include "transport/selection.hpp"

namespace ferry::rma {
namespace {

gpu::Export export_for(int peer, const layout::Buffer& memory) try {
  const gpu::Memory& allocation = memory.runs().front().memory;
  if (memory.runs().size() != 1 || !allocation.exportable || transport::why_not_map(peer) != nullptr)
    return {};
  return transport::export_to(peer, allocation);
} catch (transport::Refusal) {
  return {};
}

}  // namespace

// No rank sends before it has heard from all, and so before all are listening.
void Service::open(MPI_Comm comm, const RankInfo& own, const layout::Buffer& memory) {
  transport::subscribe(topic_, [this](transport::ControlMessage& message) { hear(message); });
  count_watched(1);
  if (needs_polling(*group_)) {
    polling_.emplace();
    add_polled(*this);
  }
  std::vector<RankInfo> all(narrow<std::size_t>(group_->size()));
  pass_on(call_blocking(
      [&] { return PMPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, comm); }));
  directory_.set_ranks(std::move(all));
  if (directory_.dynamic()) return;
  if (memory.bytes() > 0) attach(memory);
  barrier();
}

void Service::close() {
  drive([&] { return in_flight_.empty(); });
  barrier();
  drive([&] { return commands_being_served_ == 0; });
  transport::subscribe(topic_, nullptr);
  count_watched(-1);
  remove_polled(*this);
  polling_.reset();
  count_served_parts(-served_parts_);
}

void Service::barrier(std::span<const int> some) {
  OperationContext op;
  drive_task(transport::agree(op, *group_, subtopic(topic_, 0), 0, some));
}

void Service::await_targets(const std::function<bool()>& done) const {
  if (!is_polled()) return drive(done);
  const auto late = std::chrono::steady_clock::now() + tuning::target_patience;
  drive([&] { return done() || std::chrono::steady_clock::now() > late; });
  if (!done()) {
    say_once("target",
             "a window's target on another node is slow to answer. Unless FERRY_ASYNC_PROGRESS is on, it "
             "answers only inside MPI calls, and with MPICH not inside all");
  }
  drive(done);
}

void Service::await_answers() {
  await_targets([&] { return answers_awaited_ == 0 || transport::channel().any_died(); });
}

void Service::lock(int target, bool exclusive) {
  if (!uses_locks_) return;
  const int first = target == every_rank ? 0 : std::max(target, 0);
  const int last = target == every_rank ? group_->size() - 1 : std::min(target, group_->size() - 1);
  for (int other = first; other <= last; ++other) {
    if (!locks_held_.insert(other).second) continue;
    ++answers_awaited_;
    send(other, MessageKind::lock, bytes_of(exclusive));
  }
  await_answers();
}

void Service::unlock(int target) {
  std::erase_if(locks_held_, [&](int other) {
    const bool goes = target == every_rank || other == target;
    if (goes) send(other, MessageKind::unlock);
    return goes;
  });
  submit_pending();
}

// A rank with served memory polls in its blocking calls, so that commands need not wait for the helper.
void Service::count_served_parts(int change) {
  served_parts_ += change;
  count_urgent(change);
}

void Service::attach(const layout::Buffer& memory, MPI_Aint spare) {
  regions_.add(memory);
  if (!directory_.serves(memory)) return;
  count_served_parts(1);
  use_locks();
  Region region{memory.runs().front().base, memory.bytes(), {}, spare};
  directory_.add(rank(), region);
  const auto tell = [&](int other) {
    if (other == rank()) return;
    region.allocation = export_for(group_->job_rank(other), memory);
    send(other, MessageKind::attached, bytes_of(region));
    ++answers_awaited_;
  };
  if (!directory_.dynamic()) std::ranges::for_each(group_->local(), tell);
  for (int other = 0; directory_.dynamic() && other < group_->size(); ++other) tell(other);
  await_answers();
}

bool Service::detach(Address start) {
  const layout::Buffer memory = regions_.remove(start);
  if (memory.bytes() == 0 || !directory_.serves(memory)) return false;
  count_served_parts(-1);
  directory_.remove(rank(), start);
  for (int other = 0; other < group_->size(); ++other) {
    if (other != rank()) send(other, MessageKind::detached, bytes_of(start));
  }
  answers_awaited_ += group_->size() - 1;
  await_answers();
  return true;
}

std::uint64_t Service::begin_operation(int target) {
  const auto has_room = [&] { return in_flight_.size() < tuning::most_rma_operations; };
  if (!has_room()) drive(has_room);
  in_flight_.emplace(++serials_, target);
  return serials_;
}

void Service::end_operation(std::uint64_t serial, const std::exception_ptr& error) {
  if (error) failures_.emplace(in_flight_.at(serial), error);
  in_flight_.erase(serial);
}

void Service::complete_operations(int target) {
  const std::uint64_t last = serials_;
  const auto concerns = [&](int rank) { return target == every_rank || rank == target; };
  await_targets([&] {
    return std::none_of(in_flight_.begin(), in_flight_.upper_bound(last),
                        [&](const auto& each) { return concerns(each.second); });
  });
  OperationContext outcome;
  std::erase_if(failures_, [&](const auto& failure) {
    if (concerns(failure.first)) outcome.fail(failure.second);
    return concerns(failure.first);
  });
  outcome.throw_if_failed();
}

void Service::send(int to, MessageKind kind, std::span<const std::byte> body) {
  transport::Bytes message;
  Writer out(message);
  out.put(MessageHeader{kind, rank()});
  out.put_all(body);
  transport::send(nullptr, group_->job_rank(to), topic_, message);
}

Task<> Service::serve(transport::ControlMessage message) {
  Task<> command = carry_out_command(*this, message);
  co_await once([&] { return command.poll(); });
  --commands_being_served_;
  command.result();
}

void Service::hear(transport::ControlMessage& message) {
  Reader in = message.body();
  const auto [kind, from] = in.get<MessageHeader>();
  if (from < 0 || from >= group_->size() || group_->job_rank(from) != message.peer)
    transport::protocol_error();
  switch (kind) {
    case MessageKind::attached:
      directory_.add(from, in.get<Region>());
      use_locks();
      break;
    case MessageKind::detached: directory_.remove(from, in.get<Address>()); break;
    case MessageKind::acknowledged: --answers_awaited_; return;
    case MessageKind::lock:
    case MessageKind::unlock:
      kind == MessageKind::lock ? lock_here_.ask(from, in.get<bool>()) : lock_here_.release();
      while (const auto granted = lock_here_.grant()) send(*granted, MessageKind::acknowledged);
      return;
    case MessageKind::posted: return epochs_.hear_post(from);
    default: ++commands_being_served_; return spawn(serve(std::move(message)));
  }
  send(from, MessageKind::acknowledged);
}

}  // namespace ferry::rma
