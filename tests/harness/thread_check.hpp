#pragma once
#include <string>

namespace test {

// The level that TEST_THREAD_LEVEL names: single, which is the default, funneled, serialized or multiple.
int thread_level_asked();

// From now on the job ends if Ferry calls the host MPI in any other thread than this one.
void forbid_mpi_calls_in_other_threads();

// How often it has made that call, such as "PMPI_Isend", since then.
long calls_of_host_mpi(const std::string& name);

}  // namespace test
