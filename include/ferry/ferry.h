/* Ferry's public functions. A program needs none of them to pass GPU buffers to MPI. */
#ifndef FERRY_FERRY_H
#define FERRY_FERRY_H

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The value of one of this process's counters, or -1 for a name that is not one:
 *
 *   sent.ROUTE, received.ROUTE   messages that took self, ipc, shared, pipeline, native, staged or eager
 *   collectives.ROUTE            collective calls with a GPU buffer on this rank that took self, ipc,
 *                                nccl, pairwise, levels, native or staged
 *   one_sided.ROUTE              one-sided calls of this rank, with GPU memory at either end, that took
 *                                self, ipc, served or staged
 *   pinned_bytes, device_bytes   memory that Ferry's pools have taken
 *   kernel_launches              launches of Ferry's own kernels
 *
 * Any thread may call it at any time. */
long long ferry_counter(const char* name);

/* Datatypes for IEEE binary16 and for bfloat16, in host or GPU memory. Collective reductions take
 * them with MPI_SUM, MPI_PROD, MPI_MIN and MPI_MAX; they compute in float and round once. Both are
 * MPI_DATATYPE_NULL before MPI_Init and after MPI_Finalize. Do not free them. */
#define FERRY_FLOAT16 (ferry_float16())
#define FERRY_BFLOAT16 (ferry_bfloat16())
MPI_Datatype ferry_float16(void);
MPI_Datatype ferry_bfloat16(void);

#ifdef __cplusplus
}
#endif

#endif
