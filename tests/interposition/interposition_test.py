"""Ferry among profilers, loaders and ranks without it. Usage: interposition_test.py BUILD_FOLDER ABI"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

from common import ABI, BUILD, FERRY, LIBRARY, RUN, TWO_RANKS, Case, main, run

BUILT = BUILD / "tests/interposition" / ABI
RING, LOADER = BUILT / f"ring-alone-{ABI}", BUILT / f"loader-{ABI}"
LOOKUP, ALIASED = BUILT / f"liblookup-{ABI}.so", BUILT / f"libaliased-{ABI}.so"
LIBMPI = Path(os.environ["LIBMPI"])
SAW = "the profiler saw 1 exchanges"


class InFolder(Case):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)

    def output_through_ferry(self, *command, preload=()):
        """Of one rank, which needs no launcher. Its GPU message must reach Ferry, which must not complain."""
        variables = {"LD_PRELOAD": ":".join(map(str, preload)), "FERRY_LOG": "routes"}
        done = self.succeeds(*RUN, *command, OMPI_MCA_ess_singleton_isolated="1", **variables)
        self.assertRegex(done.stderr, "receive .* GPU to GPU")
        self.assertNotIn("ferry: ", done.stderr)
        return done.stdout


class Profilers(InFolder):
    def test_one_that_looks_pmpi_up_works_ahead_of_ferry_and_keeps_its_own_next(self):
        output = self.output_through_ferry(RING, preload=[LOOKUP])
        self.assertEqual(output, f"{SAW}\nFerry was loaded after it\n")

    def test_two_that_define_pmpi_names_too_both_see_the_calls(self):
        second = shutil.copy(ALIASED, self.folder / "libsecond.so")
        self.assertEqual(self.output_through_ferry(RING, preload=[ALIASED, second]).count(SAW), 2)

    def test_a_linked_one_sees_the_calls(self):
        for profiler in ("fake_profiler_", "lookup_profiler-", "lookup-", "aliased-"):
            with self.subTest(profiler):
                self.assertIn(SAW, self.output_through_ferry(BUILT / f"ring-with-{profiler}{ABI}"))

    def test_one_behind_the_mpi_is_named(self):
        done = self.succeeds("true", LD_PRELOAD=f"{LIBRARY}:{LIBMPI}:{LOOKUP}")
        self.assertIn(f"{LOOKUP} is loaded after the MPI library", done.stderr)


class Loading(InFolder):
    def test_names_from_the_handle_of_the_mpi_and_late_fortran_bindings_reach_ferry(self):
        compiler, plugins = os.environ["MPIFORT"], []
        if shutil.which(compiler) and run(compiler, "--version").returncode == 0:
            # By its bare name, which only the loader's own run path finds. The second load follows a dlclose.
            plugins = ["libplugin.so"] * 2
            (BUILT / "plugins").mkdir(exist_ok=True)
            source = Path(__file__).with_name("plugin.f90")
            self.succeeds(compiler, "-shared", "-fPIC", source, "-o", BUILT / "plugins" / plugins[0])
        done = self.succeeds(*TWO_RANKS, *RUN, LOADER, LIBMPI, *plugins, FERRY_LOG="routes")
        self.assertEqual(done.stderr.count("ferry[0]: MPI_Allreduce"), 1 + len(plugins), done.stderr)

    def test_an_mpi_that_the_user_preloads_goes_behind_ferry(self):
        self.output_through_ferry(RING, preload=[LIBMPI])

    def test_an_mpi_ahead_of_ferry_is_named(self):
        done = self.succeeds("true", LD_PRELOAD=f"{LIBMPI}:{LIBRARY}")
        self.assertIn(f"{LIBMPI} comes ahead of Ferry", done.stderr)

    def test_a_second_mpi_is_named(self):
        second = self.folder / LIBMPI.name
        shutil.copy(LIBMPI, second)
        script = f"import ctypes; ctypes.CDLL({str(second)!r})"
        done = self.succeeds(FERRY, "run", "--mpi", ABI, sys.executable, "-S", "-c", script)
        self.assertIn(f"{second} is a second MPI library", done.stderr)


class Obstacles(InFolder):
    def test_a_stripped_program_with_a_static_mpi_is_named_and_still_runs(self):
        archive = LIBMPI.with_name(LIBMPI.name.partition(".")[0] + ".a")
        if not archive.exists():
            self.skipTest("needs a static MPI")
        program = self.folder / "static"
        (self.folder / "main.cpp").write_text("int main() { return 7; }")
        needed = re.findall(r"=> (/\S+)", self.succeeds("ldd", LIBMPI).stdout)
        self.succeeds(
            "c++", self.folder / "main.cpp", "-s", "-Wl,-u,PMPI_Init", archive, *needed, "-o", program
        )
        done = run(FERRY, "run", "--mpi", ABI, program)
        self.assertIn(f"{program} has its MPI linked statically", done.stderr)
        self.assertEqual(done.returncode, 7)

    def test_the_code_of_this_mpi_is_recognised_and_no_other(self):
        # The library stands for a program with the same code, and cannot be executed.
        program = shutil.copyfile(LIBMPI, self.folder / "program")
        self.assertIn("has its MPI linked statically", run(FERRY, "run", "--mpi", ABI, program).stderr)
        self.assertEqual(self.succeeds(FERRY, "run", "--mpi", ABI, FERRY, "--version").stderr, "")

    @unittest.skipUnless(os.getuid() == 0, "only root can give a file away")
    def test_a_set_user_id_program_is_named(self):
        program = shutil.copyfile(RING, self.folder / "program")
        os.chown(program, 1, 0)
        program.chmod(0o4644)
        self.assertIn("Ferry cannot be preloaded", run(FERRY, "run", program).stderr)


class RankWithoutFerry(Case):
    """Its job waits for seconds, so that starts first and runs beside the other tests."""

    @classmethod
    def start_job(cls):
        folder = Path(tempfile.mkdtemp())
        unittest.addModuleCleanup(shutil.rmtree, folder)
        cls.stop, cls.verdict, cls.log = (folder / name for name in ("stop", "verdict", "log"))
        outsider = [BUILT / f"outsider-{ABI}", cls.stop, cls.verdict]
        with cls.log.open("w") as log:
            command = ["nice", TWO_RANKS[0], "1", *outsider, ":", "-n", "1", *RUN, RING]
            cls.job = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        unittest.addModuleCleanup(cls.end_job)

    @classmethod
    def end_job(cls):
        cls.stop.touch()
        cls.job.wait(60)

    def test_gets_none_of_its_messages_and_a_line_says_why_the_job_waits(self):
        line = "ferry[1]: MPI_Init has waited 5 s for other ranks, which probably run without Ferry"
        deadline = time.monotonic() + 60
        while line not in self.log.read_text() and self.job.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
        self.end_job()
        self.assertEqual(self.verdict.read_text(), "nothing matched")
        self.assertIn(line, self.log.read_text())


def setUpModule():
    RankWithoutFerry.start_job()


if __name__ == "__main__":
    main()
