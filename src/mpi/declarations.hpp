// Every function that the host MPI declares.
#pragma once
#include <mpi.h>

#if defined(OPEN_MPI) && !defined(MPI_ABI_VERSION) && __has_include(<mpi-ext.h>)
extern "C" {
#include <mpi-ext.h>
}
#endif

#define FERRY_EXPORT __attribute__((visibility("default")))
