#include "rma/service.hpp"

#include "rma/target.hpp"
#include "route/exposure.hpp"
#include "support/settings.hpp"
#include "team/team.hpp"

namespace ferry::rma {
namespace {

using message::Engine;
using message::engine;

constexpr std::size_t most_running = 128, most_waiting = 1024;

gpu::Export export_for(int peer, const layout::Buffer& memory) try {
  const gpu::Memory& allocation = memory.runs().front().memory;
  if (memory.runs().size() != 1 || !allocation.exportable || !settings().allow_ipc) return {};
  return route::export_to(team::Effort::links(), peer, allocation);
} catch (const route::Refusal&) {
  return {};
}

void wait_for(Engine::Lock& lock, MPI_Request request) {
  message::NativeOperation operation(request);
  lock.complete(operation);
  if (operation.failure()) throw Error(Fault::peer, "the window's ranks could not reach each other");
}

}  // namespace

Service::Service(team::OwnedComm twin, std::uint64_t topic, Scope scope)
    : twin_(std::move(twin)), topic_(topic), directory_(scope) {
  PMPI_Comm_rank(comm(), &rank_);
  PMPI_Comm_size(comm(), &size_);
}

// No rank writes before it has every card, and so before all are listening.
void Service::open(Engine::Lock& lock, const Card& card, const layout::Buffer& memory) {
  team::Effort::links().subscribers[topic_] = [this](int peer, Reader& body) { hear(peer, body); };
  engine().count_listeners(1);
  std::vector<Card> cards(narrow<std::size_t>(size_));
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(
      PMPI_Iallgather(&card, sizeof card, MPI_BYTE, cards.data(), sizeof card, MPI_BYTE, comm(), &request));
  wait_for(lock, request);
  directory_.set_cards(std::move(cards));
  if (directory_.dynamic()) return;
  if (memory.bytes() > 0) attach(lock, memory);
  barrier(lock);
}

void Service::close(Engine::Lock& lock) {
  lock.drive([&] { return waiting_.empty() && running_.empty(); });
  barrier(lock);
  lock.drive([&] { return over(); });
  team::Effort::links().subscribers.erase(topic_);
  engine().count_listeners(-1);
  count_served_parts(-served_parts_);
}

void Service::barrier(Engine::Lock& lock) {
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(PMPI_Ibarrier(comm(), &request));
  wait_for(lock, request);
}

// A rank with served memory polls in its blocking calls, so that orders need not wait for the
// helper.
void Service::count_served_parts(int change) {
  served_parts_ += change;
  engine().count_gpu_receives(change);
}

void Service::await_notes(Engine::Lock& lock) {
  lock.drive([&] { return notes_awaited_ == 0; });
}

void Service::attach(Engine::Lock& lock, const layout::Buffer& memory, MPI_Aint spare) {
  holdings_.add(memory);
  if (!directory_.serves(memory)) return;
  count_served_parts(1);
  Region region{memory.runs().front().base, memory.bytes(), {}, spare};
  directory_.add(rank_, region);
  const std::vector<int> mates = team::mates_in(engine().job(), comm());
  const auto tell = [&](int rank) {
    if (rank == rank_) return;
    region.allocation =
        std::ranges::binary_search(mates, rank) ? export_for(job_rank(rank), memory) : gpu::Export{};
    write(rank, Subject::attached, 0, [&](Writer& out) { out.put(region); });
    ++notes_awaited_;
  };
  if (!directory_.dynamic()) std::ranges::for_each(mates, tell);
  for (int rank = 0; directory_.dynamic() && rank < size_; ++rank) tell(rank);
  await_notes(lock);
}

bool Service::detach(Engine::Lock& lock, Address start) {
  const layout::Buffer memory = holdings_.remove(start);
  if (memory.bytes() == 0 || !directory_.serves(memory)) return false;
  count_served_parts(-1);
  directory_.remove(rank_, start);
  for (int rank = 0; rank < size_; ++rank) {
    if (rank != rank_) write(rank, Subject::detached, 0, [&](Writer& out) { out.put(start); });
  }
  notes_awaited_ += size_ - 1;
  await_notes(lock);
  return true;
}

bool Service::has_room() const { return waiting_.size() < most_waiting; }

// Only the first of a burst starts at once. The rest collect, to share a question to the default
// stream and a batch of copies.
void Service::start(std::shared_ptr<Errand> errand) {
  const bool idle = over();
  waiting_.push_back(std::move(errand));
  if (idle) engine().adopt(shared_from_this());
}

void Service::settle(Engine::Lock& lock, int target) {
  const std::uint64_t last = serials_;
  const auto concerns = [&](int rank) { return target == every_rank || rank == target; };
  lock.drive([&] {
    return (waiting_.empty() || waiting_.front()->serial() > last) &&
           std::ranges::none_of(running_, [&](const auto& errand) {
             return errand->serial() <= last && concerns(errand->rank());
           });
  });
  std::exception_ptr first;
  std::erase_if(failures_, [&](const auto& failure) {
    if (concerns(failure.first) && !first) first = failure.second;
    return concerns(failure.first);
  });
  if (first) std::rethrow_exception(first);
}

bool Service::advance() noexcept {
  const std::uint64_t before = team::steps_taken;
  for (; running_.size() < most_running && !waiting_.empty(); waiting_.pop_front())
    running_.push_back(std::move(waiting_.front()));
  for (std::shared_ptr<Errand>& errand : running_) {
    if (!errand->advance()) continue;
    if (const auto failure = errand->unclaimed_failure()) failures_.emplace(errand->rank(), failure);
    errand.reset();
  }
  std::erase(running_, nullptr);
  orders_.remove_if([](team::Task<>& order) { return order.await_ready(); });
  return team::steps_taken != before;
}

void Service::hear(int peer, Reader& body) {
  const auto heading = body.get<Heading>();
  if (heading.rank < 0 || heading.rank >= size_ || job_rank(heading.rank) != peer)
    throw Error(Fault::peer, "a peer broke the protocol");
  const auto rest = [&] {
    return route::Letter{topic_, body.get_all<std::byte>(body.left()),
                         team::Effort::links().peers[peer].tables_received};
  };
  switch (heading.subject) {
    case Subject::attached: directory_.add(heading.rank, body.get<Region>()); break;
    case Subject::detached: directory_.remove(heading.rank, body.get<Address>()); break;
    case Subject::noted: --notes_awaited_; return;
    case Subject::posted: return epochs_.hear_post(heading.rank);
    case Subject::order: {
      const bool atomic = Reader(body).get<Order>().verb >= Verb::accumulate;
      orders_.push_back(
          serve_order(*this, heading, rest(), atomic ? std::optional(atomic_line_.join()) : std::nullopt));
      return engine().adopt(shared_from_this());
    }
    default: {
      const auto errand = std::ranges::find(running_, heading.serial, &Errand::serial);
      if (errand != running_.end() && (*errand)->rank() == heading.rank) (*errand)->hear(rest());
      return;
    }
  }
  write(heading.rank, Subject::noted, 0, [](Writer&) {});
}

}  // namespace ferry::rma
