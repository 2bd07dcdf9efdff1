// Everything in the embedded fatbin.
#include "gpu/kernels/copy.hpp"
