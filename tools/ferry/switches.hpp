#pragma once
#include <span>

namespace ferry::command {

struct Switch {
  const char* name;
  const char* value;
};

// Other software's variables, which `ferry run` and `import ferry` set unless the user has.
std::span<const Switch> default_switches();

}  // namespace ferry::command
