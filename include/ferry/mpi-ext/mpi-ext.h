/* Goes ahead of the MPI's own <mpi-ext.h>, if it has one, for programs that ask about CUDA when they are
 * compiled. Ferry's CMake targets and pkg-config files put this folder on the include path. */
#ifndef FERRY_MPI_EXT_H
#define FERRY_MPI_EXT_H
#pragma GCC system_header

#include <mpi.h>

#undef MPIX_CUDA_AWARE_SUPPORT
#if __has_include_next(<mpi-ext.h>)
#include_next <mpi-ext.h>
#endif
#undef MPIX_CUDA_AWARE_SUPPORT
#define MPIX_CUDA_AWARE_SUPPORT 1

#ifdef __cplusplus
extern "C" {
#endif

/* 1 if GPU buffers work in this process, before or after MPI_Init. */
int MPIX_Query_cuda_support(void);

#ifdef __cplusplus
}
#endif

#endif
