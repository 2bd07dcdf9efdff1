// Everything in the embedded fatbin.
#include "gpu/kernels/copy.hpp"
#include "gpu/kernels/reduce.hpp"
#include "gpu/kernels/spread.hpp"
