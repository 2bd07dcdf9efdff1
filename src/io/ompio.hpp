// Open MPI crashes if a second thread moves its non-blocking file requests on, as the helper would
// with any call. So Ferry registers that progress function itself, behind a check of the thread.
#pragma once

namespace ferry::io {

// Takes and returns the error code of MPI_File_open, which loads that part of Open MPI.
int keep_helper_out_of_files(int code);
// Inside MPI_Finalize, which unloads it.
void release_file_progress();

}  // namespace ferry::io
