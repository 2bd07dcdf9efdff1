#include "mpi/wait_warning.hpp"

#include <fmt/format.h>

#include <cmath>

#include "gpu/stream.hpp"
#include "runtime/engine.hpp"
#include "support/settings.hpp"

namespace ferry::mpi {
namespace {

// A call, as far as a warning tells of it.
struct Origin {
  const char* call;
  Subject subject;
  std::string communicator;
  bool uses_gpu;
  std::optional<const void*> stream;
};

// A handle's entry lasts until the handle is used again.
auto* const origins = new std::unordered_map<MPI_Request, Origin>;

bool warns() { return settings().wait_warning.count() > 0; }

std::span<const MPI_Request> handles_of(GivenRequests given) {
  return {given.handles, given.handles == nullptr || given.count < 0 ? 0 : narrow<std::size_t>(given.count)};
}

Origin origin_of(const ObservedCall& call) {
  return {call.span.call, call.subject, call.communicator, call.uses_gpu,
          call.has_stream ? std::optional(call.stream.load()) : std::nullopt};
}

// The host MPI is not asked about a handle that may be wrong.
std::string name_of_communicator(MPI_Comm comm) {
  if (comm == MPI_COMM_WORLD) return "MPI_COMM_WORLD";
  const Communicator* const known = Communicator::if_known(comm);
  if (known == nullptr || known->place().size == 1) return "another communicator";
  return fmt::format("a communicator of {} ranks, in which this is rank {}", known->place().size,
                     known->place().rank);
}

std::string text_of(const char* direction, Addressed peer) {
  if (peer.rank == MPI_PROC_NULL) return {};
  return fmt::format(" {} {}, {},", direction,
                     peer.rank == MPI_ANY_SOURCE ? "any rank" : fmt::format("rank {}", peer.rank),
                     peer.tag == MPI_ANY_TAG ? "any tag" : fmt::format("tag {}", peer.tag));
}

std::string text_of(const Origin& origin) {
  const Subject& subject = origin.subject;
  std::string text = origin.call;
  if (subject.to) text += text_of("to", *subject.to);
  if (subject.from) text += text_of("from", *subject.from);
  if (subject.root) text += fmt::format(" with root {}", *subject.root);
  if (subject.target) text += fmt::format(" at rank {}", *subject.target);
  return subject.comm ? text + " on " + origin.communicator : text;
}

std::string text_of_stream(std::optional<const void*> stream, bool busy) {
  if (!stream) return "it follows no stream";
  const std::string name =
      gpu::is_default_stream(*stream) ? "the default stream" : fmt::format("stream {}", *stream);
  return "it follows " + name + (busy ? ", which is still busy" : "");
}

// Ferry knows which of its own requests is pending, and of the host MPI's only that one is.
const Origin* awaited_origin(const ObservedCall& call, bool& is_certain) {
  const auto* const pending = static_cast<const Request*>(call.pending.load());
  is_certain = pending != nullptr || call.awaited.size() == 1;
  const auto is_candidate = [&](MPI_Request handle) {
    return origins->contains(handle) && (pending == nullptr || pending->handle == handle);
  };
  const auto found = std::ranges::find_if(call.awaited, is_candidate);
  return found == call.awaited.end() ? nullptr : &origins->at(*found);
}

}  // namespace

void prepare_warning(ObservedCall& call) {
  if (!warns()) return;
  if (call.subject.comm) call.communicator = name_of_communicator(*call.subject.comm);
  std::ranges::remove_copy(handles_of(call.subject.awaited), std::back_inserter(call.awaited),
                           MPI_REQUEST_NULL);
}

void remember_requests(const ObservedCall& call) {
  if (!warns()) return;
  const Origin own = origin_of(call);
  if (call.subject.made != nullptr) origins->insert_or_assign(*call.subject.made, own);
  for (MPI_Request handle : handles_of(call.subject.started)) {
    if (const auto found = origins->find(handle); found != origins->end()) {
      found->second.uses_gpu = own.uses_gpu;
      found->second.stream = own.stream;
    }
  }
}

void warn_if_overdue(ObservedCall& call, const Profile& profile) {
  const Ticks now = ticks();
  const double waited = profile.seconds_in(now - std::min(now, call.span.start));
  const double patience = std::chrono::duration<double>(settings().wait_warning).count();
  if (!warns() || waited < std::ldexp(patience, narrow<int>(call.warnings))) return;
  call.warnings = narrow<unsigned>(std::ilogb(waited / patience) + 1);

  Origin origin = origin_of(call);
  std::string text = fmt::format("has waited {:.1f} s in {}", waited, text_of(origin));
  bool is_certain = false;
  if (const Origin* const awaited = awaited_origin(call, is_certain)) {
    text += is_certain ? ", for " : fmt::format(", for {} requests, among them ", call.awaited.size());
    text += text_of(origin = *awaited);
  }
  if (call.missing_rank >= 0)
    text += fmt::format("; rank {} of the job has not made the call", call.missing_rank.load());
  const char* const route = call.route;
  const bool is_busy = profile.seconds_in(now - std::min(now, last_waits.stream.load())) <
                       std::chrono::duration<double>(tuning::monitor_period).count();
  if (route == nullptr && !origin.uses_gpu) return say(text + "; no GPU buffer, so no route and no stream");
  say(fmt::format("{}; route {}; {}", text, route != nullptr ? route : "not chosen yet",
                  text_of_stream(origin.stream, is_busy)));
}

}  // namespace ferry::mpi
