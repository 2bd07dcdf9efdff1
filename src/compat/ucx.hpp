// What the libraries beneath the host MPI can do with GPU memory. Ask after MPI_Init, which loads them.
#pragma once

namespace ferry::compat {

bool ucx_is_loaded();
bool ucx_has_cuda_module();
// From that module or a library that it links; null if there is none. The module then stays loaded.
void* symbol_beneath_ucx_cuda_module(const char* name);
// Whether UCX_TLS leaves UCX the transport that it needs to recognise and copy GPU memory.
bool ucx_tls_allows_cuda();
bool gdrcopy_is_loaded();

}  // namespace ferry::compat
