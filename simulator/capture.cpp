#include "capture.hpp"

#include <algorithm>
#include <list>
#include <map>
#include <set>
#include <thread>

#include "graph.hpp"
#include "versioned.hpp"

namespace ferry::sim {
namespace {

struct Capture {
  cuuint64_t id;
  CUstream origin;
  CUstreamCaptureMode mode;
  std::thread::id thread;
  CUgraph graph;
  // For each stream in the capture, the nodes that its next one depends on.
  std::map<CUstream, std::vector<CUgraphNode>> tails{};
  bool invalidated = false;

  bool is_of_this_thread() const { return thread == std::this_thread::get_id(); }
};

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

// Those that have not ended.
std::list<Capture>& captures() {
  static auto* const all = new std::list<Capture>;
  return *all;
}

Capture* capture_of(CUstream stream) {
  const auto found =
      std::ranges::find_if(captures(), [&](const Capture& each) { return each.tails.contains(stream); });
  return found == captures().end() ? nullptr : &*found;
}

Capture& capture_of(const CaptureMark& mark) {
  const auto found = std::ranges::find(captures(), mark.capture_id, &Capture::id);
  require(found != captures().end());
  return *found;
}

Capture& still_valid(Capture& capture) {
  require(!capture.invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  return capture;
}

[[noreturn]] void invalidate(Capture& capture, CUresult error) {
  capture.invalidated = true;
  throw Failure{error};
}

void invalidate_all(CUresult error, const auto& is_in_the_way) {
  bool any = false;
  for (Capture& capture : captures()) {
    if (is_in_the_way(capture)) any = capture.invalidated = true;
  }
  require(!any, error);
}

bool is_legacy(CUstream stream) { return stream == context_of(stream).legacy; }

bool makes_unusable(const Capture& capture, CUstream stream) {
  return std::ranges::any_of(capture.tails, [&](const auto& member) {
    return is_blocking(member.first) && context_of(member.first).legacy == stream;
  });
}

bool prohibits_unsafe_calls(const Capture& capture) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  if (capture.is_of_this_thread()) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

void check_mode(CUstreamCaptureMode mode) {
  require(mode == CU_STREAM_CAPTURE_MODE_GLOBAL || mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL ||
          mode == CU_STREAM_CAPTURE_MODE_RELAXED);
}

// Whether every node leads to the end of the origin stream.
bool is_joined(const Capture& capture) {
  const std::vector<CUgraphNode>& last = capture.tails.at(capture.origin);
  std::set<CUgraphNode> followed(last.begin(), last.end());
  for (const CUgraphNode_st& node : capture.graph->nodes)
    followed.insert(node.dependencies.begin(), node.dependencies.end());
  return followed.size() == capture.graph->nodes.size();
}

CUgraph end_capture(CUstream stream) {
  Capture* const capture = capture_of(stream);
  require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
  if (capture->origin != stream) invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && !capture->is_of_this_thread())
    invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  if (capture->invalidated || !is_joined(*capture)) {
    const CUresult error =
        capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    abandon_capture(stream);
    throw Failure{error};
  }
  CUgraph graph = capture->graph;
  graph->state = CUgraph_st::State::complete;
  captures().remove_if([&](const Capture& each) { return each.origin == stream; });
  return graph;
}

template <class T>
void give_if_asked(T* out, std::type_identity_t<T> value) {
  if (out != nullptr) *out = value;
}

void describe_capture(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                      const CUgraphNode** dependencies, std::size_t* count) {
  require(status != nullptr);
  require(std::ranges::none_of(captures(), [&](const Capture& each) { return makes_unusable(each, stream); }),
          CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  const Capture* const capture = capture_of(stream);
  if (capture == nullptr || capture->invalidated) {
    *status = capture == nullptr ? CU_STREAM_CAPTURE_STATUS_NONE : CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    return;
  }
  *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  give_if_asked(id, capture->id);
  give_if_asked(graph, capture->graph);
  give_if_asked(dependencies, capture->tails.at(stream).data());
  give_if_asked(count, capture->tails.at(stream).size());
}

}  // namespace

bool is_capturing(CUstream stream) { return capture_of(stream) != nullptr; }

void record(CUstream stream, Operation operation) {
  Capture& capture = still_valid(*capture_of(stream));
  std::vector<CUgraphNode>& tail = capture.tails.at(stream);
  auto& nodes = capture.graph->nodes;
  tail = {&nodes.emplace_back(CUgraphNode_st{nodes.size(), stream, std::move(operation), tail})};
}

std::optional<CaptureMark> mark_capture(CUstream stream) {
  Capture* const capture = capture_of(stream);
  if (capture == nullptr) return std::nullopt;
  return CaptureMark{still_valid(*capture).id, capture->tails.at(stream)};
}

void join_capture(CUstream stream, const CaptureMark& mark) {
  Capture& capture = still_valid(capture_of(mark));
  if (is_legacy(stream)) invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (Capture* const own = capture_of(stream); own != nullptr && own != &capture) {
    own->invalidated = true;
    invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  std::vector<CUgraphNode>& tail = capture.tails[stream];
  for (CUgraphNode node : mark.nodes) {
    if (std::ranges::count(tail, node) == 0) tail.push_back(node);
  }
}

void check_legacy_use(CUstream stream) {
  invalidate_all(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                 [&](const Capture& capture) { return makes_unusable(capture, stream); });
}

void refuse_if_capturing(CUstream stream, CUresult error) {
  check_legacy_use(stream);
  if (Capture* const capture = capture_of(stream)) invalidate(*capture, error);
}

void refuse_if_capturing(const CUctx_st& context) {
  invalidate_all(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&](const Capture& capture) {
    return std::ranges::any_of(capture.tails,
                               [&](const auto& member) { return &context_of(member.first) == &context; });
  });
}

void refuse_query(const CaptureMark& mark) { invalidate(capture_of(mark), CUDA_ERROR_CAPTURED_EVENT); }

void check_unsafe_call() { invalidate_all(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, prohibits_unsafe_calls); }

void abandon_capture(CUstream stream) {
  const auto found = std::ranges::find(captures(), stream, &Capture::origin);
  if (found == captures().end()) return;
  destroy_graph(found->graph);
  captures().erase(found);
}

FERRY_SIM_EXPORT CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  static cuuint64_t last_id = 0;
  return entry(__func__, [&] {
    check_mode(mode);
    CUstream origin = resolve(stream);
    require(!is_legacy(origin), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(!is_capturing(origin), CUDA_ERROR_ILLEGAL_STATE);
    captures().push_back({++last_id, origin, mode, std::this_thread::get_id(), new_graph(), {{origin, {}}}});
  });
}

FERRY_SIM_EXPORT CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return entry(__func__, [&] {
    require(graph != nullptr);
    *graph = nullptr;
    *graph = end_capture(resolve(stream));
  });
}

FERRY_SIM_EXPORT CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return entry(__func__,
               [&] { describe_capture(resolve(stream), status, nullptr, nullptr, nullptr, nullptr); });
}

FERRY_SIM_EXPORT CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status,
                                                    cuuint64_t* id, CUgraph* graph,
                                                    const CUgraphNode** dependencies, std::size_t* count) {
  return entry(__func__, [&] { describe_capture(resolve(stream), status, id, graph, dependencies, count); });
}

CUresult capture_info_v3(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                         const CUgraphNode** dependencies, const EdgeData** edges, std::size_t* count) {
  static auto* const plain_edges = new std::map<std::size_t, std::vector<EdgeData>>;  // by length
  return entry("cuStreamGetCaptureInfo_v3", [&] {
    require(edges == nullptr || dependencies != nullptr);
    std::size_t length = 0;
    describe_capture(resolve(stream), status, id, graph, dependencies, &length);
    give_if_asked(edges, plain_edges->try_emplace(length, length).first->second.data());
    give_if_asked(count, length);
  });
}

FERRY_SIM_EXPORT CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return entry(__func__, [&] {
    require(mode != nullptr);
    check_mode(*mode);
    std::swap(*mode, thread_mode);
  });
}

}  // namespace ferry::sim
