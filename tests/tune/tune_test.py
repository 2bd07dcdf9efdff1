"""`ferry tune` and its file, on the simulator. Usage: tune_test.py BUILD_FOLDER ABI [CASE...]"""

import os
import re
import shutil
import tempfile
from pathlib import Path

from common import ABI, BUILD, FERRY, TWO_RANKS, Case, main, run

SIMULATED = ["--simulate", "--mpi", ABI]
TUNE = [FERRY, "tune", *SIMULATED, "--max-size", "32k", "--seconds", "20"]
BENCH = ["bench", *SIMULATED, "latency", "-m", "65536:65536", "-i", "2", "-x", "0"]

os.environ.update(OMPI_MCA_pml="ob1", OMPI_MCA_btl="^ofi,openib,uct", OMPI_MCA_odls_base_sigkill_timeout="0")
# With the default wait, a launch that is late on a busy machine turns the mailbox off for a while.
os.environ.update(FERRY_KERNEL_WAIT="5s")


class InFolder(Case):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.file = self.folder / "my file.conf"

    def tuned(self, *options, ranks="2", **variables):
        """What it prints."""
        return self.succeeds(TWO_RANKS[0], ranks, *TUNE, "-o", self.file, *options, **variables).stdout

    def route(self, *command, **variables):
        """Of a message of 64 KiB, and what Ferry says beside."""
        done = self.succeeds(*(command or [*TWO_RANKS, FERRY, *BENCH]), **variables)
        return done.stdout.split()[-1], done.stderr


class Smoke(InFolder):
    def test_its_file_undoes_bad_settings(self):
        self.file.write_text("format = 1\nroutes = none\nnccl = off\n")
        self.assertEqual(self.route(FERRY_CONFIG=str(self.file)), ("staged", ""))
        said = self.tuned("--max-size", "16k", FERRY_CONFIG=str(self.file))
        self.assertIn("Ranks 0 and 1: peer GPUs", said)
        self.assertRegex(said, r"step, peer GPUs\n +eager.*\n +ipc.*\n +mailbox.*\n +shared")
        self.assertRegex(said, "geometric mean of [0-9]")
        route, complaints = self.route(FERRY_CONFIG=str(self.file))
        self.assertEqual((route == "staged", complaints), (False, ""))
        self.assertEqual(list(self.folder.iterdir()), [self.file])
        for kept in ("NCCL = off", "ROUTES = all"):
            self.assertIn(kept, self.file.read_text())


class Tune(InFolder):
    def test_finds_each_kind_of_pair(self):
        for kinds, ranks, variables in (
            (["0 and 1: one GPU, taking turns"], "2", {"FERRY_SIM_DEVICES": "1"}),
            (["0 and 1: GPUs without peer access"], "2", {"FERRY_SIM_PEER_ACCESS": "off"}),
            (
                ["0 and 2: one GPU, under MPS", "0 and 1: peer GPUs", "0 and 3: other node"],
                "4",
                {"FERRY_SIM_MPS": "on", "FERRY_RANKS_PER_NODE": "3"},
            ),
        ):
            said = self.tuned("--seconds", "0.1", ranks=ranks, **variables)
            self.assertEqual(re.findall(r"Ranks (.*)", said), kinds)
            self.assertIn("There was no time for", said)

    def test_a_crash_in_the_child_job_rules_native_out(self):
        said = self.tuned("--max-size", "1k", FERRY_RANKS_PER_NODE="1", FERRY_NATIVE="on")
        self.assertIn("native is ruled out", said)
        self.assertIn("FERRY_NATIVE = off", self.file.read_text())

    def test_measures_native_beside_the_mpi_alone(self):
        aware = str(BUILD / f"tests/libfake_aware_{ABI}.so")
        said = self.tuned(FERRY_RANKS_PER_NODE="1", FERRY_NATIVE="on", LD_PRELOAD=aware)
        self.assertRegex(said, r"round trip, other node\n +MPI alone.*\n +eager.*\n +native.*\n +pipeline")
        self.assertRegex(self.file.read_text(), "FERRY_NATIVE = (auto|off)")

    def test_wrong_bytes_leave_the_old_file(self):
        self.file.write_text("old")
        lossy = str(BUILD / "tests/bench/libfake_lossy.so")
        done = run(*TWO_RANKS, *TUNE, "--max-size", "1k", "-o", self.file, LD_PRELOAD=lossy)
        self.assertIn("step, peer GPUs: wrong bytes on the route eager", done.stderr)
        self.assertEqual((done.returncode, self.file.read_text()), (1, "old"))

    def test_explains_misuse_before_it_measures(self):
        for cause, command in (
            ("needs two ranks", [TWO_RANKS[0], "1", *TUNE]),
            ("No such file or directory", [*TWO_RANKS, *TUNE, "-o", self.folder / "no/file"]),
            ("not the name of a plain file", [*TWO_RANKS, *TUNE, "-o", self.folder]),
            ("takes a size from 1 KiB", [FERRY, "tune", "--mpi", ABI, "--max-size", "much"]),
        ):
            done = run(*command)
            self.assertEqual((done.returncode, done.stderr.count(cause)), (2, 1), done.stderr)
            self.assertNotIn("measuring", done.stderr)


class File(InFolder):
    def setUp(self):
        super().setUp()
        self.file.write_text("format = 1\nroutes = shared\n")

    def test_a_variable_overrides_it(self):
        self.assertEqual(self.route(FERRY_CONFIG=str(self.file)), ("shared", ""))
        self.assertEqual(self.route(FERRY_CONFIG=str(self.file), FERRY_ROUTES="ipc"), ("ipc", ""))

    def test_the_mailbox_limit_leaves_larger_messages_to_ipc(self):
        for limit, route in (("64k", "mailbox"), ("63k", "ipc")):
            self.file.write_text(f"format = 1\nmailbox_limit = {limit}\n")
            command = [*TWO_RANKS, FERRY, *BENCH[:-4], "-i", "2", "-x", "10"]
            self.assertEqual(self.route(*command, FERRY_CONFIG=str(self.file)), (route, ""))

    def test_all_ranks_use_that_of_rank_0(self):
        first, second = (
            ["1", "env", f"FERRY_CONFIG={file}", FERRY, *BENCH] for file in (self.file, "/no/file")
        )
        self.assertEqual(self.route(TWO_RANKS[0], *first, ":", "-n", *second), ("shared", ""))

    def test_other_hardware_is_said_once(self):
        self.file.write_text("format = 1\nroutes = shared\ngpus = 8 x 10de:2330\n")
        route, said = self.route(FERRY_CONFIG=str(self.file))
        self.assertEqual((route == "shared", said.count("it was made with gpus '8 x 10de:2330'")), (False, 1))

    def test_a_site_can_install_one(self):
        for part in ("bin", "lib"):
            shutil.copytree(BUILD / part, self.folder / part, symlinks=True)
        (self.folder / "etc").mkdir()
        self.file.rename(self.folder / "etc/ferry.conf")
        command = [*TWO_RANKS, self.folder / "bin/ferry", *BENCH]
        self.assertEqual(self.route(*command), ("shared", ""))
        self.assertNotEqual(self.route(*command, FERRY_CONFIG="None")[0], "shared")


if __name__ == "__main__":
    main()
