#include "coll/collective.hpp"

#include <fmt/format.h>

#include "coll/buffer_exchange.hpp"
#include "support/settings.hpp"

namespace ferry::coll {

Collective::Collective(const Arguments& arguments, const CallId& named, bool in_call,
                       std::shared_ptr<const void> owner)
    : call(arguments.call),
      shape(arguments.shape),
      usage(arguments.usage),
      id(named),
      owner_(std::move(owner)),
      in_call_(in_call) {
  if (id.communicator != 0) shared_group = Communicator::of(call.comm).group();
  if (!usage) return;
  record.start();
  allocations_.reserve(2);
  for (const Piece& piece : usage->send) admit(piece.data);
  for (const Piece& piece : usage->receive) {
    if (piece.read || piece.written) admit(piece.data);
  }
  if (!arguments.enqueues) attempt([&] { follow_streams(); });
}

void Collective::follow_streams() {
  for (const gpu::Memory& memory : allocations_) dependency.add(*memory.context, in_call_);
}

void Collective::admit(const datatype::Data& data) {
  constexpr std::size_t most_kept = 8;
  attempt([&] {
    layout::Buffer buffer = data.locate(allocations_);
    buffer.bind();
    for (const layout::Run& run : buffer.runs()) {
      const auto is_like = [&](const gpu::Memory& known) {
        return known.context == run.memory.context &&
               (known.start == run.memory.start || allocations_.size() >= most_kept);
      };
      if (run.memory.on_gpu() && std::ranges::none_of(allocations_, is_like))
        allocations_.push_back(run.memory);
    }
    plain_ = plain_ && buffer.runs().size() == 1 && can_be_mapped(buffer, context()) &&
             (!call.reduces() || buffer.runs().front().base % sizeof(double) == 0);
  });
}

layout::Buffer Collective::buffer_of(const datatype::Data& data) {
  layout::Buffer buffer;
  attempt([&] {
    layout::Buffer found = data.locate(allocations_);
    if (found.runs().size() == 1 && found.runs().front().memory.context != nullptr) {
      buffer = std::move(found);
      return;
    }
    SmallList<layout::Run> runs = found.runs();
    for (layout::Run& run : runs) {
      const auto like = std::ranges::find_if(allocations_, [&](const gpu::Memory& known) {
        return known.ordinal == run.memory.ordinal &&
               (run.memory.owner == nullptr || known.owner == run.memory.owner);
      });
      if (run.memory.on_gpu() && like != allocations_.end()) run.memory.context = like->context;
    }
    buffer = {found.layout(), std::move(runs)};
    buffer.bind();
  });
  return buffer;
}

// Without an agreement, nothing tells a wait for a peer from the host MPI's work, which is little.
int Collective::block_in_host_mpi(const Call& staged) const {
  if (open_call != nullptr) note_wait(State::with_ferry);
  const int code = call_blocking([&] { return staged.pass_to_host(); });
  if (!agreement) note_peer_wait();
  return code;
}

void Collective::report(std::size_t bytes) {
  if (failed()) return;
  if (record.is_running() && agreement) {
    for (const int member : group().local())
      engine().job.node().note_stream_wait_of(group().job_rank(member));
  }
  entry.bytes = bytes;
  counters.collectives[entry.route].add();
  if (settings().log_routes)
    say(fmt::format("{} of {} B: {} ({})", call.name, entry.bytes, name_of(entry.route), entry.why));
}

}  // namespace ferry::coll
