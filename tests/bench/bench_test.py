"""Tests of `ferry bench`, always on the simulator. Usage: bench_test.py BUILD_FOLDER ABI [CASE...]"""

import json
import os
import pty
import re
import subprocess
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from common import ABI, BUILD, FERRY, Case, main, run

LAUNCH = BUILD / f"launch-{ABI}"
PROGRAM = BUILD / f"lib/ferry/bench-{ABI}"
BENCH = [FERRY, "bench", "--simulate", "--mpi", ABI]
BRIEFLY = ["-i", "2", "-x", "0"]
AWARE = BUILD / f"tests/libfake_aware_{ABI}.so"
LOSSY = BUILD / "tests/bench/libfake_lossy.so"
SVG = "{http://www.w3.org/2000/svg}"

# Open MPI would look for a network as each job starts, and pause as it ends one that has failed.
os.environ.update(OMPI_MCA_pml="ob1", OMPI_MCA_btl="^ofi,openib,uct", OMPI_MCA_odls_base_sigkill_timeout="0")
# Between ranks that share a GPU, the route depends on how long copies take. So does the use of a mailbox.
os.environ.update(FERRY_SIM_DEVICES="4", FERRY_ROUTES="self,ipc,shared")


def job(words, *more, ranks=2, preload=""):
    return [LAUNCH, str(ranks), "env", f"LD_PRELOAD={preload}", *BENCH, *words.split(), *BRIEFLY, *more]


def headings(done):
    return re.split(r"  +", next(line for line in done.stdout.splitlines() if line.startswith("# Size")))


def rows(done):
    return [line.split() for line in done.stdout.splitlines() if not line.startswith("#")]


def routes(done):
    return {int(row[0]): row[-1] for row in rows(done)}


class BenchCase(Case):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def fails(self, complaint, *command, **variables):
        done = run(*command, **variables)
        self.assertNotEqual(done.returncode, 0, done.stdout)
        self.assertEqual(done.stderr.count(complaint), 1, done.stderr)
        return done


class Smoke(BenchCase):
    def test_latency_is_on_the_gpu_unless_told_otherwise(self):
        done = self.succeeds(*job("osu_latency -m 8k:32k -c --compare"))
        self.assertIn("# Send Buffer on DEVICE (D) and Receive Buffer on DEVICE (D)", done.stdout)
        self.assertIn("# No placement was given, so this is GPU memory", done.stdout)
        self.assertIn("# No column 'Bare MPI': ", done.stdout)
        self.assertEqual(headings(done), ["# Size", "Latency (us)", "Validation", "By hand (us)", "Route"])
        self.assertEqual(routes(done), {8192: "eager", 16384: "ipc", 32768: "ipc"})
        self.assertEqual([row[2] for row in rows(done)], ["Pass"] * 3)
        self.assertEqual(done.stderr, "")


class Tests(BenchCase):
    def test_each_moves_the_right_data_by_ferry_and_by_hand(self):
        for words, ranks, heading, route in (
            ("bibw M D -W 3", 2, "Bandwidth (MB/s)", "ipc"),
            ("allreduce -d managed", 2, "Avg Latency(us)", "ipc"),
            ("reduce --accelerator cuda", 2, "Avg Latency(us)", "ipc"),
            ("bcast", 2, "Avg Latency(us)", "ipc"),
            ("gather", 2, "Avg Latency(us)", "ipc"),
            ("scatter", 2, "Avg Latency(us)", "ipc"),
            ("allgather", 2, "Avg Latency(us)", "ipc"),
            ("alltoall", 2, "Avg Latency(us)", "ipc"),
            ("reduce_scatter", 3, "Avg Latency(us)", "ipc"),
            ("osu_put_latency D D", 2, "Latency (us)", "ipc"),
            ("get_bw D H -W 3", 2, "Bandwidth (MB/s)", "staged"),
            ("pack --block 4 --stride 12", 1, "Latency (us)", "kernel"),
            ("halo", 3, "Latency (us)", "self+ipc"),
            ("step", 3, "Latency (us)", "ipc"),
            ("step H H", 1, "Latency (us)", "-"),
        ):
            with self.subTest(words):
                done = self.succeeds(*job(f"{words} -m 32k:32k -c --compare", ranks=ranks))
                self.assertEqual(headings(done)[1], heading)
                served = "the host MPI cannot expose" in done.stderr and route == "staged"
                taken = [(row[2], row[-1]) for row in rows(done)]
                self.assertEqual(taken, [("Pass", "served" if served else route)])

    def test_the_message_rate_goes_with_the_bandwidth(self):
        done = self.succeeds(*job("mbw_mr H H -m 4k:4k -W 5", ranks=4))
        self.assertIn("# [ pairs: 2 ] [ window size: 5 ]", done.stdout)
        self.assertEqual(headings(done), ["# Size", "MB/s", "Messages/s", "Route"])
        [(size, bandwidth, rate, route)] = rows(done)
        self.assertAlmostEqual(float(rate) * int(size) / 1e6, float(bandwidth), delta=0.01)
        self.assertEqual(route, "-")

    def test_a_wrong_byte_fails_the_run(self):
        done = self.fails("at 64 bytes, Ferry: on rank 0, byte 63 ", *job("latency -m 32:128", preload=LOSSY))
        self.assertEqual(list(routes(done)), [32])
        done = self.fails("wrong data at 64 bytes", *job("allreduce -m 32:128 -c -f", preload=LOSSY))
        self.assertEqual([row[4:6] for row in rows(done)], [["2", "Pass"], ["2", "Fail"]])

    def test_a_wrong_ghost_fails_a_step(self):
        done = self.fails("at 64 bytes, Ferry: on rank 0, byte 191 ", *job("step -m 32:128", preload=LOSSY))
        self.assertEqual(list(routes(done)), [32])


class Comparing(BenchCase):
    def test_an_aware_mpi_gets_a_column_and_a_line(self):
        data, plot = self.folder / "a & b.json", self.folder / "a <b>.svg"
        done = self.succeeds(*job("bw -m 0:2 --compare", "--json", data, "--plot", plot, preload=AWARE))
        self.assertEqual(headings(done)[2:], ["Bare MPI (MB/s)", "By hand (MB/s)", "Route"])
        results = json.loads(data.read_text())
        expected = {"test": "bw", "unit": "MB/s", "placement": "D D", "ranks": 2, "simulated": True}
        self.assertEqual(results, results | expected | {"missing": {}})
        self.assertEqual(
            [
                [str(row["bytes"]), *(f"{row[key]:.2f}" for key in ("ferry", "bare", "by_hand"))]
                for row in results["rows"]
            ],
            [row[:4] for row in rows(done)],
        )
        self.assertEqual((results["rows"][2]["routes"], results["rows"][2]["valid"]), (["eager"], True))
        picture = ElementTree.parse(plot)
        labels = {text.text for text in picture.iter(SVG + "text")}
        self.assertLessEqual({"Ferry", "Bare MPI", "By hand", "Size (bytes)", "Bandwidth (MB/s)"}, labels)
        self.assertEqual(
            [len(line.get("points").split()) for line in picture.iter(SVG + "polyline")], [2] * 3
        )

    def test_a_false_claim_crashes_only_the_trial(self):
        done = self.succeeds(*job("allgather -m 1 --compare", preload=AWARE))
        if "would not start a trial" in done.stdout:
            self.skipTest("needs an MPI that can spawn outside its launcher")
        self.assertIn("# No column 'Bare MPI': in a trial of this test, the MPI crashed", done.stdout)
        self.assertEqual((routes(done), done.stderr), ({1: "staged"}, ""))

    def test_without_ferry_it_measures_the_mpi_or_says_why_not(self):
        done = self.succeeds(LAUNCH, "2", PROGRAM, "latency", "H", "H", "-m", "1", "--time", "0.001")
        self.assertIn("# Measuring: Bare MPI", done.stdout)
        self.assertEqual(routes(done), {1: "-"})
        simulator = BUILD / "lib/ferry-simulator/libcuda.so.1"
        self.fails("cannot run this test; Bare MPI: ", PROGRAM, "pack", "-m", "8", LD_PRELOAD=str(simulator))


class Using(BenchCase):
    def test_explains_misuse(self):
        for words, complaint in (
            ("", "name a test: latency, bw"),
            ("speed", "'speed' is not a test"),
            ("latency -d cuda H H", "-d cuda contradicts the placement H H"),
            ("latency -d none D H", "-d none contradicts"),
            ("latency -d managed D D", "-d managed contradicts"),
            ("latency -d openacc", "-d takes cuda"),
            ("latency -d rocm", "does not fit"),
            ("latency D X", "'X' is not a placement"),
            ("latency -m 8:4", "no size from 8 to 4"),
            ("allreduce -m 3", "no size from 1 to 3"),
            ("latency -m 4q", "'4q' is not a size"),
            ("latency -m 2G", "below 2 GiB"),
            ("latency -i 0", "-i must be"),
            ("latency -W 4", "for bandwidth tests"),
            ("pack --block 8 --stride 4", "--block must be"),
            ("latency --plot a.png", "ends in .svg"),
        ):
            with self.subTest(words):
                self.assertEqual(self.fails(complaint, PROGRAM, *words.split()).returncode, 2)

    def test_refuses_before_measuring(self):
        for complaint, command, variables in (
            ("no usable GPU", job("latency"), {"CUDA_VISIBLE_DEVICES": ""}),
            ("needs two ranks, not 1", job("latency", ranks=1), {}),
            ("cannot write", job("pack", "--json", self.folder / "none/a.json", ranks=1), {}),
        ):
            with self.subTest(complaint):
                self.assertEqual(rows(self.fails(complaint, *command, **variables)), [])

    def test_shows_progress_on_a_terminal(self):
        screen, terminal = pty.openpty()
        command = [*BENCH, "pack", "-m", "16", *BRIEFLY]
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, timeout=100, check=True)
        os.close(terminal)
        self.assertIn(b"Size 2 of 2: 16 bytes, Ferry", os.read(screen, 4096))
        os.close(screen)


if __name__ == "__main__":
    main()
