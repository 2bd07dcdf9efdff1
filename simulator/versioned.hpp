// The calls whose names and parameters differ between the headers of CUDA 12 and 13. The simulator has both
// forms, whichever it is built with.
#pragma once
#include <cuda.h>
#include <driver_types.h>

#include <cstdint>

#include "entry.hpp"

namespace ferry::sim {

using EdgeData = std::uint64_t;  // CUgraphEdgeData, in which all zeros mean a plain edge

FERRY_SIM_EXPORT CUresult create_context_v2(CUcontext* context, unsigned flags,
                                            CUdevice device) asm("cuCtxCreate_v2");
FERRY_SIM_EXPORT CUresult create_context_v4(CUcontext* context, void* parameters, unsigned flags,
                                            CUdevice device) asm("cuCtxCreate_v4");
FERRY_SIM_EXPORT CUresult capture_info_v3(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                          CUgraph* graph, const CUgraphNode** dependencies,
                                          const EdgeData** edges,
                                          std::size_t* count) asm("cuStreamGetCaptureInfo_v3");
FERRY_SIM_EXPORT cudaError_t runtime_capture_info(CUstream stream, CUstreamCaptureStatus* status,
                                                  cuuint64_t* id, CUgraph* graph,
                                                  const CUgraphNode** dependencies, const EdgeData** edges,
                                                  std::size_t* count) asm("cudaStreamGetCaptureInfo");
FERRY_SIM_EXPORT cudaError_t runtime_capture_info_v2(CUstream stream, CUstreamCaptureStatus* status,
                                                     cuuint64_t* id, CUgraph* graph,
                                                     const CUgraphNode** dependencies,
                                                     std::size_t* count) asm("cudaStreamGetCaptureInfo_v2");

}  // namespace ferry::sim
