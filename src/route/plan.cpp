#include "route/plan.hpp"

#include <fmt/format.h>

#include <optional>

#include "gpu/node_gpu_table.hpp"
#include "support/settings.hpp"

namespace ferry::route {
namespace {

struct Verdict {
  std::optional<Method> method;
  const char* why;  // null for a refusal that is not worth telling
};

Verdict refuse(const char* why) { return {std::nullopt, why}; }

Verdict by_self(const Situation& s) {
  if (s.ticket.sender != s.receiver) return refuse(nullptr);
  if (!settings().allow_self) return refuse("FERRY_ROUTES leaves it out");
  return {Method::local, "a rank sends to itself"};
}

Verdict ipc_method(const Situation& s, bool same_gpu) {
  const End& source = s.ticket.source;
  if (source.exportable != 0 && s.target.exportable != 0) {
    // On one GPU the lower rank copies in both directions, so the two do not take turns.
    const bool sender_copies = !same_gpu || s.ticket.sender < s.receiver;
    return {sender_copies ? Method::sender_copies : Method::receiver_copies,
            "one copy from GPU buffer to GPU buffer"};
  }
  if (source.exportable != 0) return {Method::receiver_copies, "one copy from the sender's GPU buffer"};
  if (s.target.exportable != 0) return {Method::sender_copies, "one copy into the receiver's GPU buffer"};
  if (source.on_gpu == 0 || s.target.on_gpu == 0) return refuse("the GPU buffer has no IPC handle");
  // Two copies by two processes: on one GPU, that is two turns.
  const bool scattered = source.scattered != 0 || s.target.scattered != 0;
  if (same_gpu && !scattered && s.bytes / 8 < settings().ipc_threshold_same_gpu)
    return refuse("neither buffer has an IPC handle");
  return {Method::through_device, "through Ferry's device pool, as neither buffer has an IPC handle"};
}

Verdict by_ipc(const Situation& s) {
  const End& source = s.ticket.source;
  if (s.ticket.sender == s.receiver || (source.on_gpu == 0 && s.target.on_gpu == 0)) return refuse(nullptr);
  if (!settings().allow_ipc) return refuse("FERRY_ROUTES leaves it out");
  if (source.gpu == 0 || s.target.gpu == 0) return refuse("one end is pageable host memory");
  if (s.ipc_failed || s.peer.ipc_refused) return refuse("the driver refused it");
  const bool same_gpu = source.on_gpu != 0 && s.target.on_gpu != 0 && source.gpu == s.target.gpu;
  if (source.scattered == 0 && s.target.scattered == 0) {
    if (s.bytes < settings().ipc_threshold) return refuse("below FERRY_IPC_THRESHOLD");
    if (same_gpu && s.bytes < settings().ipc_threshold_same_gpu && gpu::ranks_take_turns(source.gpu)) {
      return refuse("the ranks take turns on one GPU, and this is below FERRY_IPC_THRESHOLD_SAME_GPU");
    }
  }
  return ipc_method(s, same_gpu);
}

Verdict by_shared(const Situation& s) {
  if (s.ticket.source.on_gpu == 0 && s.target.on_gpu == 0) return refuse("neither end is on a GPU");
  if (!settings().allow_shared) return refuse("FERRY_ROUTES leaves it out");
  if (s.ticket.sender == s.receiver) return refuse(nullptr);
  if (s.peer.reach_pool(s.ticket.pool) == nullptr) return refuse("the sender's pool cannot be mapped");
  return {Method::through_shared, "through pinned memory that both ranks map"};
}

Verdict by_staging(const Situation&) { return {Method::through_mpi, "through the host MPI"}; }

struct Candidate {
  Route route;
  Verdict (*judge)(const Situation&);
};

constexpr std::array<Candidate, 4> candidates{
    {{Route::self, by_self}, {Route::ipc, by_ipc}, {Route::shared, by_shared}, {Route::staged, by_staging}}};

}  // namespace

Route route_of(Method method) {
  switch (method) {
    case Method::local: return Route::self;
    case Method::through_shared: return Route::shared;
    case Method::through_mpi: return Route::staged;
    case Method::pipeline: return Route::pipeline;
    case Method::native: return Route::native;
    default: return Route::ipc;
  }
}

Method method_between_nodes(const Job& job) {
  return job.terms().native != 0 ? Method::native : Method::pipeline;
}

Plan plan(const Situation& situation, std::string* reasons) {
  const char* first_refusal = nullptr;
  for (const Candidate& candidate : candidates) {
    const Verdict verdict = candidate.judge(situation);
    if (verdict.method) {
      if (reasons != nullptr) reasons->insert(0, verdict.why);
      return {*verdict.method, first_refusal};
    }
    if (first_refusal == nullptr) first_refusal = verdict.why;
    if (reasons != nullptr && verdict.why != nullptr)
      *reasons += fmt::format("; not {}: {}", name_of(candidate.route), verdict.why);
  }
  return {Method::through_mpi, first_refusal};
}

}  // namespace ferry::route
