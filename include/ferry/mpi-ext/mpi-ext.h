/* Goes ahead of the MPI's own <mpi-ext.h>, if it has one, for programs that ask about GPUs when they are
 * compiled or that use MPICH's streams. Ferry's CMake targets and pkg-config files put this folder on the
 * include path. */
#ifndef FERRY_MPI_EXT_H
#define FERRY_MPI_EXT_H
#pragma GCC system_header

#include <mpi.h>

#undef MPIX_CUDA_AWARE_SUPPORT
#undef MPIX_ROCM_AWARE_SUPPORT
#if __has_include_next(<mpi-ext.h>)
#include_next <mpi-ext.h>
#endif
#undef MPIX_CUDA_AWARE_SUPPORT
#undef MPIX_ROCM_AWARE_SUPPORT
#define MPIX_CUDA_AWARE_SUPPORT 1
#define MPIX_ROCM_AWARE_SUPPORT 1

#ifdef __cplusplus
extern "C" {
#endif

/* 1 if that vendor's GPU buffers work in this process, before or after MPI_Init. */
int MPIX_Query_cuda_support(void);
int MPIX_Query_rocm_support(void);
int MPIX_Query_hip_support(void);

/* MPICH's streams, which Ferry provides on every MPI. docs/mpix-streams.md is the guide. */
#ifndef MPIX_STREAM_NULL
typedef int MPIX_Stream;
#define MPIX_STREAM_NULL ((MPIX_Stream)0x3c000000)

int MPIX_Info_set_hex(MPI_Info info, const char* key, const void* value, int value_size);
int MPIX_Stream_create(MPI_Info info, MPIX_Stream* stream);
int MPIX_Stream_free(MPIX_Stream* stream);
int MPIX_Stream_comm_create(MPI_Comm comm, MPIX_Stream stream, MPI_Comm* made);

int MPIX_Send_enqueue(const void* buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm);
int MPIX_Recv_enqueue(void* buffer, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
                      MPI_Status* status);
int MPIX_Isend_enqueue(const void* buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
                       MPI_Request* request);
int MPIX_Irecv_enqueue(void* buffer, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
                       MPI_Request* request);
int MPIX_Wait_enqueue(MPI_Request* request, MPI_Status* status);
int MPIX_Waitall_enqueue(int count, MPI_Request* requests, MPI_Status* statuses);
int MPIX_Allreduce_enqueue(const void* input, void* output, int count, MPI_Datatype type, MPI_Op op,
                           MPI_Comm comm);
#endif

#ifdef __cplusplus
}
#endif

#endif
