#include "gpu/hip/portable.hpp"

#include "add_kernel.hpp"
