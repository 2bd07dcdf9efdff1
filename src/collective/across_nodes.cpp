#include "collective/across_nodes.hpp"

#include <map>

#include "collective/blocks.hpp"
#include "gpu/ucx_cache.hpp"
#include "route/native.hpp"
#include "team/conveyor.hpp"
#include "team/scratch.hpp"

namespace ferry::collective {
namespace {

using team::Scope;
using team::Task;

class HostBroadcast final : public team::Cargo {
 public:
  HostBroadcast(const layout::Buffer& buffer, gpu::Context* context)
      : buffer_(buffer), chunk_bytes_(team::chunk_bytes_for(buffer.bytes())) {
    const bool native =
        team::Effort::terms().native != 0 && buffer.all_on_gpu() && route::host_mpi_may_use(context);
    const auto bytes = std::clamp<std::size_t>(buffer.bytes(), 1, chunk_bytes_);
    for (team::Scratch& slot : slots_) {
      slot = (native ? team::Scratch::near : team::Scratch::on_host)(bytes, context);
      if (slot.on_gpu()) gpu::check_ucx_cache(slot.start(), bytes);
    }
  }

  std::size_t chunks() const { return divide_up(buffer_.bytes(), chunk_bytes_); }
  Task<> run(team::Effort& effort, std::size_t chunks, MPI_Comm comm, int root, bool sends) {
    comm_ = comm;
    root_ = root;
    sends_ = sends;
    return team::convey(effort, *this, chunks);
  }

 private:
  // A bystander on an intercommunicator has no buffer.
  std::size_t bytes_in(std::size_t chunk) const {
    return buffer_.bytes() == 0 ? 0 : std::min(chunk_bytes_, buffer_.bytes() - chunk * chunk_bytes_);
  }
  const team::Scratch& slot_of(std::size_t chunk) const { return slots_.at(chunk % slots_.size()); }
  layout::Buffer staged(std::size_t chunk) const {
    return slot_of(chunk).holding(layout::Layout(bytes_in(chunk)));
  }

  void load(std::size_t chunk, gpu::Completion& completion) override {
    if (sends_) layout::copy({buffer_, chunk * chunk_bytes_}, {staged(chunk)}, bytes_in(chunk), completion);
  }
  // Open MPI's ranks get out of step if a bystander passes a count of 0.
  int launch(std::size_t chunk, MPI_Request* request) override {
    return PMPI_Ibcast(pointer_to(slot_of(chunk).start()), std::max(1, narrow<int>(bytes_in(chunk))),
                       MPI_BYTE, root_, comm_, request);
  }
  void unload(std::size_t chunk, gpu::Completion& completion) override {
    if (!sends_) layout::copy({staged(chunk)}, {buffer_, chunk * chunk_bytes_}, bytes_in(chunk), completion);
  }

  const layout::Buffer& buffer_;
  std::size_t chunk_bytes_;
  std::array<team::Scratch, team::conveyor_slots> slots_;
  MPI_Comm comm_ = MPI_COMM_NULL;
  int root_ = 0;
  bool sends_ = false;
};

// Adds the moves that give every mate what one of them has.
void add_spread(Part& part, team::Moves& moves, const datatype::Data& data, int holder, int label) {
  const team::Team& team = part.effort.team();
  if (holder != team.me()) return add_block(part, moves.in, data, holder, label);
  for (const int mate : team.mates()) {
    if (mate != holder) add_block(part, moves.out, data, mate, label);
  }
}

Task<> spread_on_node(Part& part, int holder) {
  team::Moves moves;
  add_spread(part, moves, part.call.receive.block(0), holder, 0);
  co_await team::carry_out(part.effort, moves);
}

Task<> learn_nodes(team::Effort& effort) {
  team::Team& team = effort.team();
  std::vector<int> leaders(narrow<std::size_t>(team.size()));
  MPI_Request request = MPI_REQUEST_NULL;
  effort.check(PMPI_Iallgather(team.mates().data(), 1, MPI_INT, leaders.data(), 1, MPI_INT, team.everyone(),
                               &request));
  co_await effort.end_of(request);
  std::map<int, std::vector<int>> by_leader;
  for (int member = 0; member < team.size(); ++member)
    by_leader[leaders[narrow<std::size_t>(member)]].push_back(member);
  for (auto& [leader, members] : by_leader) team.nodes.push_back(std::move(members));
}

// The member of a node that takes in an outsider's block.
int counterpart(const std::vector<int>& node, int outsider) {
  return node[narrow<std::size_t>(outsider) % node.size()];
}

}  // namespace

Task<> broadcast_across_nodes(Part& part) {
  team::Effort& effort = part.effort;
  team::Team& team = effort.team();
  const bool by_levels = team.has_levels() && !part.shape.inter;
  const bool on_roots_node = by_levels && team.seat_of(part.call.root);
  layout::Buffer buffer;
  if (part.shape.receive_blocks > 0) buffer = effort.buffer_of(part.call.receive.block(0));
  std::optional<HostBroadcast> broadcast;
  if (!by_levels || team.seat() == 0) effort.attempt([&] { broadcast.emplace(buffer, effort.context()); });
  // What only some know: which node the root is on, or, as bystanders do not, how many chunks there are.
  int node = 0;
  if (on_roots_node && team.seat() == 0) PMPI_Comm_rank(team.leaders(), &node);
  const std::uint64_t told = co_await effort.vote(
      Scope::team, by_levels || !broadcast ? narrow<std::size_t>(node) : broadcast->chunks());
  if (effort.failed()) co_return;
  if (by_levels) {
    if (on_roots_node) co_await spread_on_node(part, part.call.root);
    if (broadcast)
      co_await broadcast->run(effort, broadcast->chunks(), team.leaders(), narrow<int>(told), on_roots_node);
    if (!on_roots_node) co_await spread_on_node(part, team.mates().front());
    effort.took(Route::levels, "to one rank of each node, and from there to the rest");
  } else {
    co_await broadcast->run(effort, told, team.twin(), part.call.root, part.shape.is_root);
    effort.took(team::Effort::terms().native != 0 ? Route::native : Route::staged,
                "the ranks are on several nodes");
  }
  co_await effort.vote(Scope::team);
}

Task<> allgather_across_nodes(Part& part) {
  team::Team& team = part.effort.team();
  if (team.nodes.empty()) co_await learn_nodes(part.effort);
  team::Moves first;
  team::Moves second;
  for (const std::vector<int>& node : team.nodes) {
    if (node != team.mates()) add_block(part, first.out, own_block(part), counterpart(node, team.me()));
  }
  for (int member = 0; member < team.size(); ++member) {
    const datatype::Data block = part.call.receive.block(member);
    if (!team.seat_of(member)) {
      if (counterpart(team.mates(), member) == team.me()) add_block(part, first.in, block, member);
      add_spread(part, second, block, counterpart(team.mates(), member), member);
    } else if (member != team.me() || !part.call.send.in_place()) {
      add_block(part, first.out, own_block(part), member);
      add_block(part, first.in, block, member);
    }
  }
  co_await team::carry_out(part.effort, first);
  co_await team::carry_out(part.effort, second);
  part.effort.took(Route::levels, "each block goes to one rank of each node, and from there to the rest");
}

}  // namespace ferry::collective
