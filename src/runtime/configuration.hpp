#pragma once
#include <string>

namespace ferry {

// The entries of this process's configuration file, one to a line. It says what is wrong with the file.
std::string configured_entries();

}  // namespace ferry
