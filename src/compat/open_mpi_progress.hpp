// Open MPI 4 and 5 call a list of functions whenever they wait, to move their own non-blocking work on. Those
// may send and receive. Other MPIs have no such list.
#pragma once

namespace ferry::compat {

// It returns how many things it has moved.
using ProgressFunction = int (*)();

bool has_progress_functions();
void add_progress_function(ProgressFunction function);
void remove_progress_function(ProgressFunction function);

}  // namespace ferry::compat
