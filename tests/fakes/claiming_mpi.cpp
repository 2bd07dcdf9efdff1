// What Ferry looks at in an MPI that was built with CUDA. It is MPICH 3.4 with FAKE_MPICH, Open MPI with
// FAKE_OPEN_MPI, and else one that only has the query, like MVAPICH2.
#include <array>
#include <cstdlib>
#include <cstring>

extern "C" {

int PMPI_Comm_rank() { return 0; }

#ifdef FAKE_MPICH
int fake_mpich_enables_gpu = 1, fake_mpich_gpu_type = 0;

int PMPIX_GPU_query_support(int gpu_type, int* is_supported) {
  *is_supported = gpu_type == fake_mpich_gpu_type ? fake_mpich_enables_gpu : 0;
  return 0;
}

int PMPIX_Query_cuda_support() { std::abort(); }
#else
int MPIX_Query_cuda_support() { return 1; }
#endif

#ifdef FAKE_OPEN_MPI
using Component = std::array<char, 256>;
Component mca_pml_base_selected_component{}, fake_mtl{};
const Component* ompi_mtl_base_selected_component = &fake_mtl;
bool opal_cuda_support = true;
int fake_open_mpi_has_rocm = 0;

int MPIX_Query_rocm_support() { return fake_open_mpi_has_rocm; }

void fake_open_mpi_select(int major_version, const char* pml, const char* mtl) {
  constexpr std::size_t version_at = 28, name_at = 84;
  std::memcpy(&mca_pml_base_selected_component[version_at], &major_version, sizeof major_version);
  std::strcpy(&mca_pml_base_selected_component[name_at], pml);
  std::strcpy(&fake_mtl[name_at], mtl);
}
#endif
}
