"""A package for Spack 1.0 and later. It has never been run; see docs/installing.md."""

from spack.package import depends_on, license, variant, version
from spack_repo.builtin.build_systems.cmake import CMakePackage


class Ferry(CMakePackage):
    """Makes any MPI GPU-aware."""

    manual_download = True  # it is built from a checkout, with `spack dev-build`

    license("Apache-2.0")
    version("develop")

    variant("cuda_arch", default="all-major", description="all-major, all, or one number such as 90")

    depends_on("cxx", type="build")
    depends_on("cmake@3.22:", type="build")
    depends_on("python@3.9:", type="build")
    depends_on("cuda@12:", type="build")
    depends_on("cli11@2:", type="build")
    depends_on("fmt@9:", type="build")
    depends_on("nlohmann-json@3.9:", type="build")
    depends_on("mpi@3.1:")

    def cmake_args(self) -> list[str]:
        return [
            self.define("FERRY_MPICC", self.spec["mpi"].mpicc),
            self.define("FERRY_NVCC", self.spec["cuda"].prefix.bin.nvcc),
            self.define_from_variant("FERRY_CUDA_ARCHITECTURES", "cuda_arch"),
            self.define("FERRY_TESTS", False),
            self.define("FERRY_EXAMPLES", False),
            self.define("CMAKE_UNITY_BUILD", True),
            self.define("CMAKE_UNITY_BUILD_BATCH_SIZE", "0"),
        ]
