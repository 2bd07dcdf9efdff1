// Open MPI 4 and 5 crash if a second thread moves its non-blocking file requests on, as the helper would
// with any call. So Ferry registers that progress function itself, behind a check of the thread.
#pragma once

namespace ferry::compat {

// After MPI_File_open, which loads that part of Open MPI.
void keep_helper_out_of_files();
// Inside MPI_Finalize, which unloads it.
void release_file_progress();

}  // namespace ferry::compat
