"""Every way into MPI reaches Ferry. Usage: coverage_test.py BUILD_FOLDER ABI"""

import os
import re
import shutil
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

from common import ABI, BUILD, LIBRARY, ROOT, RUN, TWO_RANKS, Case, main, run


def excused_patterns():
    section = (ROOT / "src/mpi/calls.txt").read_text().split("[unwrapped]")[1]
    rows = [line.split(": ") for line in section.splitlines() if line and not line.startswith("#")]
    return [pattern for patterns, _reason in rows for pattern in patterns.split()]


class Coverage(Case):
    def test_every_call_with_a_buffer_or_a_request_is_wrapped_or_excused(self):
        header = (BUILD / f"src/entry_points_{ABI}.ii").read_text()
        declared = re.findall(r"\b(MPIX?_\w+)\s*\(([^()]*)\)", header)
        calls = {name for name, parameters in declared if re.search(r"void\s*\*|MPI_Request\b", parameters)}
        self.assertLessEqual({"MPI_Send", "MPI_Wait", "MPI_Alloc_mem"}, calls)
        wrapped = self.succeeds("nm", "-D", "--defined-only", "--format=just-symbols", LIBRARY).stdout.split()
        patterns = excused_patterns()
        missing = [
            name
            for name in sorted(calls - set(wrapped))
            if not any(fnmatchcase(name.split("_", 1)[1], pattern) for pattern in patterns)
        ]
        self.assertEqual(missing, [])

    def test_a_profiler_and_ferry_both_see_the_calls(self):
        profiler = f"LD_PRELOAD={BUILD}/tests/libfake_profiler_{ABI}.so"
        command = [*TWO_RANKS, "env", profiler, *RUN, BUILD / f"tests/mixed-{ABI}"]
        done = self.succeeds(*command, FERRY_LOG="routes")
        self.assertEqual(done.stdout.count("the profiler saw 3 exchanges"), 2)
        self.assertIn("GPU to GPU: ipc", done.stderr)

    def run_fortran(self, source, *flags, libraries=()):
        """Returns the route log."""
        compiler, cudart = os.environ["MPIFORT"], Path(os.environ["CUDART"])
        if not shutil.which(compiler) or run(compiler, "--version").returncode != 0:
            self.skipTest("needs a Fortran compiler")
        with tempfile.TemporaryDirectory() as folder:
            program = Path(folder) / "program"
            linked = [word for file in (*libraries, cudart) for word in (file, f"-Wl,-rpath,{file.parent}")]
            self.succeeds("env", "-C", folder, compiler, *flags, ROOT / source, *linked, "-o", program)
            return self.succeeds(*TWO_RANKS, *RUN, program, FERRY_LOG="routes").stderr

    def check_fortran(self, source, *flags):
        said = self.run_fortran(source, *flags)
        self.assertRegex(said, "receive .* GPU to GPU")
        self.assertRegex(said, "MPI_Allreduce.*: ipc")

    def test_fortran_with_mpif_h(self):
        self.check_fortran("tests/command/bindings.F90", "-DMPIF_H", "-fallow-argument-mismatch")

    def test_fortran_with_use_mpi(self):
        self.check_fortran("tests/command/bindings.F90", "-DUSE_MPI")

    def test_fortran_with_use_mpi_f08(self):
        self.check_fortran("tests/command/bindings.F90", "-DUSE_MPI_F08")

    def test_the_fortran_module(self):
        module = ROOT / "include/ferry/ferry.f90"
        self.run_fortran("tests/command/streams.f90", "-std=f2018", module, libraries=[LIBRARY])

    def test_the_fortran_example(self):
        self.check_fortran("examples/ring.f90")


if __name__ == "__main__":
    main()
