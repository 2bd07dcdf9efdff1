"""One build, beside other versions of the MPI and the driver. Usage: versions_test.py BUILD_FOLDER ABI

OTHER_LIBMPI names a further library of that ABI to try.
"""

import os
import shutil
import tempfile
import unittest
from pathlib import Path

from common import ABI, BUILD, FERRY, LIBRARY, ROOT, RUN, TWO_RANKS, Case, main, run

BUILT = BUILD / "tests/interposition" / ABI
RING = BUILT / f"ring-alone-{ABI}"
LIBMPI = Path(os.environ["LIBMPI"])
# The MPICH that has the standard ABI has its own too.
NEWEST_MPICH = Path(os.environ["STANDARD_LIBMPI"]).parent / "libmpi.so.12"


def symbols(kind, library):
    return set(run("nm", "-D", kind, "--format=just-symbols", library).stdout.split())


class InFolder(Case):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)


class Mpis(Case):
    def check(self, library):
        """Returns what the program has tried."""
        imported, offered = symbols("--undefined-only", LIBRARY), symbols("--defined-only", library)
        wrapped = [name for name in symbols("--defined-only", LIBRARY) if f"P{name}" in imported]
        self.assertLessEqual({"MPI_Send", "MPI_Isendrecv", "MPI_Buffer_flush"}, set(wrapped))
        variables = {"LD_PRELOAD": str(library), "OMPI_MCA_ess_singleton_isolated": "1"}
        said = self.succeeds(*RUN, BUILT / f"newer-calls-{ABI}", *wrapped, **variables).stdout
        tried = {line.split(": ")[0] for line in said.splitlines()}
        newer = "Isendrecv Allreduce_c Allreduce_init Psend_init Request_get_status_all".split()
        expected = {f"MPI_{name}" for name in newer} | {"MPIX_Allreduce_init"}
        self.assertEqual(tried & expected, offered & expected)
        return tried

    def test_the_one_of_the_build(self):
        self.check(LIBMPI)

    @unittest.skipUnless(ABI == "mpich" and NEWEST_MPICH.exists(), "needs MPICH 5")
    def test_mpich_5(self):
        self.assertLessEqual(
            {"MPI_Request_get_status_all", "an unknown call on GPU memory"}, self.check(NEWEST_MPICH)
        )

    @unittest.skipUnless("OTHER_LIBMPI" in os.environ, "`make try-versions` runs it")
    def test_another(self):
        self.check(os.environ["OTHER_LIBMPI"])


@unittest.skipUnless(ABI == "mpich" and shutil.which("patchelf"), "needs MPICH and patchelf")
class CrayNames(InFolder):
    def renamed(self, soname):
        """A program that asks for MPICH by that name, and has it in a folder of its own."""
        folder = self.folder / soname
        folder.mkdir()
        library, program = shutil.copy(LIBMPI, folder / f"{soname}.0.0"), shutil.copy(RING, folder)
        (folder / soname).symlink_to(library)
        old_name, path = (
            self.succeeds("patchelf", *question).stdout.strip()
            for question in (["--print-soname", library], ["--print-rpath", program])
        )
        self.succeeds("patchelf", "--set-soname", soname, library)
        self.succeeds("patchelf", "--replace-needed", old_name, soname, program)
        self.succeeds("patchelf", "--set-rpath", f"{folder}:{path}", program)
        return program, str(folder / soname)

    def test_are_recognised(self):
        for soname in ("libmpi_gnu_123.so.12", "libmpi_cray.so.12"):
            program, library = self.renamed(soname)
            for command, variables in (
                ([program], {}),
                (["sh", "-c", 'exec "$0"', program], {"LD_PRELOAD": library, "PMI_RANK": ""}),
                ([FERRY.parent.parent / "lib/ferry/bench-mpich", "--help"], {"LD_PRELOAD": library}),
            ):
                with self.subTest(soname=soname, command=command):
                    done = self.succeeds(*RUN, *command, FERRY_LOG="routes", **variables)
                    self.assertNotIn("ferry: ", done.stderr)
                    self.assertEqual("GPU to GPU" in done.stderr, program in command)


class Drivers(InFolder):
    def ring_without(self, *calls):
        """On a simulator in which those names are misspelt."""
        image = (BUILD / "lib/ferry-simulator/libcuda.so.1").read_bytes()
        for name in calls:
            self.assertIn(f"\0{name}\0".encode(), image)
            image = image.replace(f"\0{name}\0".encode(), f"\0no{name[2:]}\0".encode())
        driver = self.folder / "libcuda.so.1"
        driver.write_bytes(image)
        settings = [
            f"LD_PRELOAD={driver}",
            "FERRY_GPU=cuda",
            "FERRY_LOG=routes",
            "FERRY_IPC_THRESHOLD_SAME_GPU=4k",
        ]
        return [*TWO_RANKS, "env", *settings, FERRY, "run", RING]

    def test_one_without_optional_calls_gives_slower_routes(self):
        self.assertIn("GPU to GPU: ipc", self.succeeds(*self.ring_without()).stderr)
        lacking = (
            "cuIpcGetMemHandle",
            "cuModuleLoadData",
            "cuStreamWriteValue64_v2",
            "cuMemMap",
            "cuUserObjectCreate",
        )
        self.assertIn("GPU to GPU: shared", self.succeeds(*self.ring_without(*lacking)).stderr)

    def test_one_from_before_cuda_12_is_named(self):
        self.assertIn("the CUDA driver lacks cuCtxGetId", run(*self.ring_without("cuCtxGetId")).stderr)


class Toolkits(InFolder):
    def chosen_with(self, driver, **variables):
        """The version of the nvcc that is picked, with 13.0 and then 12.6 on PATH."""
        programs = {"13.0/bin/nvcc": "release 13.0, V13.0.88", "12.6/bin/nvcc": "release 12.6, V12.6.85"}
        programs["driver/bin/nvidia-smi"] = (
            f"| Driver Version: 1.2  CUDA Version: {driver}  |" if driver else ""
        )
        for name, output in programs.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(f"#!/bin/sh\necho '{output}'\n")
            (self.folder / name).chmod(0o755)
        path = ":".join([*(str((self.folder / name).parent) for name in programs), os.environ["PATH"]])
        found = run(
            ROOT / "scripts/find-nvcc", **{"PATH": path, "CUDA_HOME": "", "CUDA_PATH": ""} | variables
        ).stdout
        return Path(found).parent.parent.name

    def test_the_build_picks_one_that_the_driver_can_run(self):
        chosen = [self.chosen_with(driver) for driver in ("13.1", "12.2", "11.8", None)]
        self.assertEqual(chosen, ["13.0", "12.6", "", "13.0"])
        self.assertEqual(self.chosen_with("13.1", CUDA_HOME=str(self.folder / "12.6")), "12.6")


if __name__ == "__main__":
    main()
