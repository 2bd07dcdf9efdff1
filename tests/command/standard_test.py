"""`ferry run` finds the standard ABI. Usage: standard_test.py BUILD_FOLDER standard"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from common import BUILD, FERRY, LIBRARY, RUN, TWO_RANKS, Case, main

PROGRAM = BUILD / "tests/lifetime-standard"
YES = "before=1,1,0 after=1,1,0 single=1 untouched=1 gpus=1\n"


class Standard(Case):
    def test_a_program_that_links_it_takes_the_fast_routes_and_ends_quietly(self):
        done = self.succeeds(*TWO_RANKS, *RUN, PROGRAM, "0", FERRY_LOG="routes")
        self.assertEqual(done.stdout, YES)
        self.assertIn("GPU to GPU: ipc", done.stderr)
        self.assertEqual([line for line in done.stderr.splitlines() if not line.startswith("ferry[")], [])

    def test_it_can_be_named_for_a_wrapper_script(self):
        command = [*TWO_RANKS, *RUN, "--mpi", "standard", "sh", "-c", '"$0" 0', PROGRAM]
        self.assertEqual(self.succeeds(*command).stdout, YES)

    def test_an_mpi4py_that_links_it_brings_its_mpi_along(self):
        with tempfile.TemporaryDirectory() as folder:
            package = Path(folder, "mpi4py")
            package.mkdir()
            (package / "__init__.py").touch()
            shutil.copy(BUILD / "tests/libfake_profiler_standard.so", package / "MPI.so")
            script = "import os; print(os.environ['LD_PRELOAD'])"
            # The fake finds its MPI by a path that is relative to the build folder.
            folder_of_mpi = re.search(r"=> (.*)/libmpi_abi", self.succeeds("ldd", PROGRAM).stdout)[1]
            done = self.succeeds(
                FERRY, "run", sys.executable, "-c", script, PYTHONPATH=folder, LD_LIBRARY_PATH=folder_of_mpi
            )
        ferry, host_mpi = done.stdout.strip().split(":")
        self.assertEqual(ferry, str(LIBRARY))
        self.assertIn("libmpi_abi", host_mpi)


if __name__ == "__main__":
    main()
