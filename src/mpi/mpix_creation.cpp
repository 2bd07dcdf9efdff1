// The entry points that make and free MPICH's streams, and their communicators.
#include "gpu/platform.hpp"
#include "gpu/stream.hpp"
#include "mpi/hex.hpp"
#include "mpi/mpix_stream.hpp"
#include "support/text.hpp"
#include "support/vendor.hpp"

namespace ferry::mpi {
namespace {

int set_hex(MPI_Info info, const char* key, const void* value, int size) {
  check_argument(size == 0 || (size > 0 && value != nullptr));
  const std::string text = encode_hex({static_cast<const std::byte*>(value), static_cast<std::size_t>(size)});
  return PMPI_Info_set(info, key, text.c_str());
}

// As in MPICH, the driver may crash on an address that never was a stream's.
bool gpu_stream_exists(void* stream) try {
  if (gpu::is_default_stream(stream) || stream == gpu::per_thread_stream()) return true;
  return stream != gpu::no_stream && stream != gpu::unnamed_stream && gpu::driver_in_use() &&
         gpu::device().context_of(static_cast<gpu::StreamHandle*>(stream)) != nullptr;
} catch (const Error&) {
  return false;
}

// Nothing if the info describes another kind of stream.
std::optional<void*> gpu_stream_in(MPI_Info info) {
  const auto type = info == MPI_INFO_NULL ? std::nullopt : info_value(info, "type");
  if (type != "cudaStream_t" && type != "hipStream_t") return std::nullopt;
  if (running_engine == nullptr || !gpu::driver_installed() ||
      *type != normalized(vendor().toolkit) + "Stream_t")
    throw Error(Fault::device, "this process has no GPU driver for a " + *type);
  const auto value = info_value(info, "value");
  void* stream = nullptr;
  if (!value || !decode_hex(*value, std::as_writable_bytes(std::span(&stream, 1))))
    throw Error(Fault::device, "the info key \"value\" must hold the stream; set it with MPIX_Info_set_hex");
  if (!gpu_stream_exists(stream))
    throw Error(Fault::device, "the info key \"value\" holds no valid " + *type);
  return stream;
}

int create_stream(MPI_Info info, MPIX_Stream* stream) {
  check_argument(stream != nullptr);
  const std::optional<void*> gpu_stream = gpu_stream_in(info);
  const auto host = host_stream_call<MPI_Info, MPIX_Stream*>("PMPIX_Stream_create");
  if (!gpu_stream && host != nullptr) return host(info, stream);
  *stream = make_own_stream(gpu_stream);
  return MPI_SUCCESS;
}

int free_stream(MPIX_Stream* stream) {
  check_argument(stream != nullptr);
  if (!is_own_stream(*stream)) {
    const auto host = host_stream_call<MPIX_Stream*>("PMPIX_Stream_free");
    check_argument(host != nullptr && *stream != MPIX_STREAM_NULL);
    return host(stream);
  }
  free_own_stream(*stream);
  *stream = MPIX_STREAM_NULL;
  return MPI_SUCCESS;
}

// Another rank may pass one of the host MPI's streams, so every rank makes that MPI's call if it has one.
int create_stream_communicator(MPI_Comm comm, MPIX_Stream stream, MPI_Comm* made) {
  const auto host = host_stream_call<MPI_Comm, MPIX_Stream, MPI_Comm*>("PMPIX_Stream_comm_create");
  const MPIX_Stream for_host = stream_for_host(stream);
  check_argument(host != nullptr || for_host == MPIX_STREAM_NULL);
  return make_stream_communicator(comm, {&stream, 1}, made, [&] {
    return host != nullptr ? host(comm, for_host, made) : PMPI_Comm_dup(comm, made);
  });
}

}  // namespace

extern "C" {

FERRY_EXPORT int MPIX_Info_set_hex(MPI_Info info, const char* key, const void* value, int value_size) {
  return stream_call(__func__, MPI_COMM_NULL, [&] { return set_hex(info, key, value, value_size); });
}

FERRY_EXPORT int MPIX_Stream_create(MPI_Info info, MPIX_Stream* stream) {
  return stream_call(__func__, MPI_COMM_NULL, [&] { return create_stream(info, stream); });
}

FERRY_EXPORT int MPIX_Stream_free(MPIX_Stream* stream) {
  return stream_call(__func__, MPI_COMM_NULL, [&] { return free_stream(stream); });
}

FERRY_EXPORT int MPIX_Stream_comm_create(MPI_Comm comm, MPIX_Stream stream, MPI_Comm* made) {
  return stream_call(__func__, comm, [&] { return create_stream_communicator(comm, stream, made); });
}
}

}  // namespace ferry::mpi
