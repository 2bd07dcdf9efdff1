// Stream capture, and what it prohibits. A check that throws also invalidates the captures in its way.
// Every stream here is a resolved one.
#pragma once
#include <optional>

#include "stream.hpp"

namespace ferry::sim {

// What an event holds when a capturing stream records it.
struct CaptureMark {
  cuuint64_t capture_id;
  std::vector<CUgraphNode> nodes;
};

// True also while the capture is invalidated.
bool is_capturing(CUstream stream);
// Adds a node to the graph of a capturing stream.
void record(CUstream stream, Operation operation);
// Empty unless the stream captures.
std::optional<CaptureMark> mark_capture(CUstream stream);
// Pulls the stream into the mark's capture, and makes its next node depend on the mark.
void join_capture(CUstream stream, const CaptureMark& mark);

// Throws for the legacy stream while a blocking stream of its context captures.
void check_legacy_use(CUstream stream);
// For calls that cannot be captured. It includes `check_legacy_use`.
void refuse_if_capturing(CUstream stream, CUresult error = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
void refuse_if_capturing(const CUctx_st& context);
[[noreturn]] void refuse_query(const CaptureMark& mark);
// For what CUDA terms potentially unsafe calls. Throws if the thread's capture mode prohibits them now.
void check_unsafe_call();

// Drops the capture that began on a stream that is being destroyed.
void abandon_capture(CUstream stream);

}  // namespace ferry::sim
