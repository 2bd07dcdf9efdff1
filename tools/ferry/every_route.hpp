// `ferry doctor --every-route`. A job's routes are settled as it starts, so this starts several.
#pragma once
#include <string>
#include <vector>

namespace ferry::command {

// Starts the doctor with these options under the launcher. Returns the worst exit status.
int check_every_route(const std::vector<std::string>& launcher, const std::vector<std::string>& options);

}  // namespace ferry::command
