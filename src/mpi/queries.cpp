// The public functions, and the questions that programs ask of a GPU-aware MPI.
#include "datatype/arithmetic.hpp"
#include "ferry/ferry.h"
#include "gpu/platform.hpp"
#include "gpu/stream.hpp"
#include "mpi/current_streams.hpp"
#include "mpi/declarations.hpp"
#include "mpi/lifetime.hpp"
#include "support/counters.hpp"

namespace {

// The two are MPICH's MPIX_GPU_SUPPORT_CUDA and MPIX_GPU_SUPPORT_HIP.
constexpr int cuda = 0, hip = 2;

int gpu_buffers_work(int gpu_type) noexcept {
  try {
    return gpu_type == ferry::vendor().mpich_gpu_type && ferry::mpi::can_serve() &&
                   ferry::gpu::gpu_available()
               ? 1
               : 0;
  } catch (...) {
    return 0;
  }
}

MPI_Datatype half_type(ferry::gpu::Number number) noexcept {
  try {
    return ferry::mpi::start_engine() ? ferry::datatype::half_type(number) : MPI_DATATYPE_NULL;
  } catch (...) {
    return MPI_DATATYPE_NULL;
  }
}

}  // namespace

extern "C" {

FERRY_EXPORT int MPIX_Query_cuda_support() { return gpu_buffers_work(cuda); }
FERRY_EXPORT int MPIX_Query_rocm_support() { return gpu_buffers_work(hip); }
FERRY_EXPORT int MPIX_Query_hip_support() { return gpu_buffers_work(hip); }

FERRY_EXPORT int MPIX_GPU_query_support(int gpu_type, int* is_supported) {
  if (is_supported == nullptr) return MPI_ERR_ARG;
  *is_supported = gpu_buffers_work(gpu_type);
  return MPI_SUCCESS;
}

FERRY_EXPORT MPI_Datatype ferry_float16() { return half_type(ferry::gpu::Number::float16); }

FERRY_EXPORT MPI_Datatype ferry_bfloat16() { return half_type(ferry::gpu::Number::bfloat16); }

FERRY_EXPORT void* ferry_follow_stream(void* stream) {
  void* const before = ferry::gpu::follow_stream(stream);
  const bool by_setting = before == ferry::gpu::unnamed_stream && ferry::mpi::stream_finder == nullptr;
  return by_setting ? ferry::gpu::stream_by_setting() : before;
}

FERRY_EXPORT void* ferry_enqueue_on(void* stream) { return ferry::gpu::enqueue_on(stream); }

FERRY_EXPORT long long ferry_counter(const char* name) {
  const auto value = name == nullptr ? std::nullopt : ferry::read_counter(name);
  return value ? static_cast<long long>(*value) : -1;
}
}
