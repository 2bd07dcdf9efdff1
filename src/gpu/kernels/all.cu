// Everything in the embedded fatbin.
#include "gpu/kernels/entry.hpp"
