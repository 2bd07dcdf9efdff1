#include "compat/mpi4py_bytes.hpp"

#include <algorithm>
#include <array>

#include "compat/loaded.hpp"
#include "gpu/memory.hpp"

namespace ferry::compat {

// NumPy by itself has no such type, so a program that has nothing else means bytes.
void refuse_arithmetic_on_disguised_arrays(MPI_Op op, std::initializer_list<const void*> buffers) {
  if ((op != MPI_SUM && op != MPI_PROD && op != MPI_MIN && op != MPI_MAX) || !is_loaded("/mpi4py/MPI."))
    return;
  constexpr std::array tensor_packages{"/libtorch", "/jaxlib/", "/ml_dtypes/", "/libtensorflow", "/paddle/"};
  const auto is_on_gpu = [](const void* buffer) {
    return gpu::kind_of(address_of(buffer)) == gpu::Kind::device;
  };
  if (std::ranges::any_of(buffers, is_on_gpu) || std::ranges::any_of(tensor_packages, is_loaded))
    throw Error(Fault::op,
                "MPI has no arithmetic on MPI_BYTE, which mpi4py makes of bfloat16 and other types that it "
                "does not know. "
                "Pass ferry.message(tensor), or for bytes MPI.UINT8_T");
}

}  // namespace ferry::compat
