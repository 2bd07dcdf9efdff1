"""Reports, timelines, NVTX ranges and applications' switches. Usage: report_test.py BUILD_FOLDER ABI"""

import json
import tempfile
from pathlib import Path

from common import ABI, BUILD, HAS_GPU, RUN, TWO_RANKS, Case, main

PROGRAM = BUILD / f"tests/reported-{ABI}"
LARGE = 4 << 20


class Reports(Case):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.file = Path(folder.name) / 'a "b".json'

    def report(self, *arguments, **variables):
        said = self.succeeds(
            *TWO_RANKS, *RUN, f"--report={self.file}", PROGRAM, *arguments, **variables
        ).stderr
        self.assertEqual(said.count("report on 2 ranks"), 1, said)
        return json.loads(self.file.read_text()), said

    def test_the_report_adds_up_every_rank(self):
        report, table = self.report()
        rows = {
            (r["call"], r["route"]): (r["messages"], r["bytes"], r["host_bytes"]) for r in report["calls"]
        }
        expected = {
            ("MPI_Send", "eager"): (3, 300, 300),
            ("MPI_Recv", "eager"): (3, 300, 300),
            ("MPI_Send", "ipc"): (1, LARGE, 0),
            ("MPI_Recv", "ipc"): (1, LARGE, 0),
            ("MPI_Allreduce", "staged"): (2, 16, 32),
            ("MPI_Accumulate", "served"): (1, 8, 8),
        }
        self.assertEqual(rows, expected)
        self.assertTrue(all(0 < row["seconds"] < 2 * report["seconds"] for row in report["calls"]))
        self.assertRegex(table, r"MPI_Send +ipc +1 +4.0 MiB .* 0 B\n")
        self.assertIn("2 of them: below FERRY_COLLECTIVE_THRESHOLD", table)

    def test_the_report_and_the_log_say_whether_ranks_are_concurrent(self):
        if HAS_GPU:
            self.skipTest("it sets up MPS on the simulator")
        for mps, sharing, counts in (("on", "concurrent", (2, 0)), ("off", "time-sliced", (0, 2))):
            report, said = self.report(FERRY_SIM_MPS=mps, FERRY_LOG="routes")
            self.assertEqual((report["concurrent_ranks"], report["time_sliced_ranks"]), counts)
            self.assertIn("Ranks on GPUs: {} concurrent, {} time-sliced".format(*counts), said)
            self.assertRegex(said, rf"receive {LARGE} B .*\); the ranks are {sharing}")

    def test_a_fallback_has_its_reason(self):
        report, _ = self.report(FERRY_ROUTES="shared")
        (row,) = (row for row in report["calls"] if (row["call"], row["route"]) == ("MPI_Recv", "shared"))
        self.assertEqual(row["host_bytes"], LARGE)
        self.assertEqual(row["fallbacks"], [{"reason": "FERRY_ROUTES leaves it out", "messages": 1}])

    def test_waits_for_the_default_stream_are_counted(self):
        for size in ("small", "large"):
            report, _ = self.report(size)
            self.assertGreater(report["default_stream_seconds"], 0.05)

    def test_a_file_that_cannot_be_written_costs_only_the_file(self):
        said = self.succeeds(*TWO_RANKS, *RUN, f"--report={self.file}/x", PROGRAM).stderr
        self.assertIn("cannot write", said)
        self.assertIn("MPI_Allreduce", said)

    def test_the_timeline_has_every_rank(self):
        said = self.succeeds(*TWO_RANKS, *RUN, "--trace", self.file, PROGRAM).stderr
        self.assertNotIn("report on", said)
        events = json.loads(self.file.read_text())["traceEvents"]
        ranks = {event["args"]["name"]: event["pid"] for event in events if event["ph"] == "M"}
        for rank, call in (("rank 0", "MPI_Send"), ("rank 1", "MPI_Recv")):
            own = [event for event in events if event["pid"] == ranks[rank]]
            last = [event for event in own if event["name"] == call][4]
            begin, end = (event for event in own if event["name"] == "ipc")
            self.assertEqual(begin["args"], {"call": call, "bytes": LARGE, "host_bytes": 0})
            self.assertTrue(last["ts"] <= begin["ts"] < end["ts"] <= last["ts"] + last["dur"] + 0.01)

    def test_calls_are_nvtx_ranges(self):
        tool = f"{BUILD}/tests/libfake_nvtx.so"
        printed = self.succeeds(*TWO_RANKS, *RUN, PROGRAM, NVTX_INJECTION64_PATH=tool).stdout
        self.assertEqual(printed.count("push MPI_Send\n"), 5, printed)
        self.assertEqual(printed.count("push "), printed.count("pop\n"))

    def test_applications_are_told_unless_the_user_has_said(self):
        printed = self.succeeds(*RUN, "--mpi", ABI, "env", SLATE_GPU_AWARE_MPI="0").stdout.splitlines()
        told = {"MPI4JAX_USE_CUDA_MPI=1", "JULIA_MPI_HAS_CUDA=true", "GMX_FORCE_GPU_AWARE_MPI=1"}
        self.assertLessEqual(told | {"TPETRA_ASSUME_GPU_AWARE_MPI=1", "SLATE_GPU_AWARE_MPI=0"}, set(printed))
        self.assertFalse(any(line.startswith("MPICH_GPU_SUPPORT_ENABLED") for line in printed))


if __name__ == "__main__":
    main()
