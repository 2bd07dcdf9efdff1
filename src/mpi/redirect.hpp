#pragma once

namespace ferry::mpi {

// Fortran bindings and profilers sit above Ferry, yet call the PMPI names beneath it. This points
// those calls, in every library loaded so far, at Ferry's own entry points. So each keeps its own
// handling of handles, constants and array descriptors. It runs when Ferry is loaded, too.
void redirect_layers_above() noexcept;

// Open MPI 4 crashes if a second thread moves its non-blocking file requests on, as the helper
// would with any call. Takes and returns the error code of MPI_File_open, which loads that code.
int keep_helper_out_of_files(int code);

}  // namespace ferry::mpi
