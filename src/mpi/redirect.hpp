// Leads every way into MPI through Ferry, by rewriting imports and symbol tables. A call costs no more for
// it.
#pragma once

namespace ferry::mpi {

// Fortran bindings and profilers sit above Ferry, yet call the PMPI names beneath it. This points
// those calls, in every library loaded so far, at Ferry's own entry points. So each keeps its own
// handling of handles, constants and array descriptors. It runs when Ferry is loaded, too, and for
// each library that is loaded later.
void redirect_layers_above() noexcept;

}  // namespace ferry::mpi
