"""Reports, timelines, NVTX ranges and applications' switches. Usage: report_test.py BUILD_FOLDER ABI"""

import json
import socket
import tempfile
from pathlib import Path

from common import ABI, BUILD, HAS_GPU, RUN, TWO_RANKS, Case, main, run

PROGRAM = BUILD / f"tests/reported-{ABI}"
UNEVEN = BUILD / f"tests/uneven-{ABI}"
LARGE = 4 << 20


class Reports(Case):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.file = Path(folder.name) / 'a "b".json'

    def report(self, *arguments, program=PROGRAM, **variables):
        said = self.succeeds(
            *TWO_RANKS, *RUN, f"--report={self.file}", program, *arguments, **variables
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

    def test_sizes_host_calls_and_gpus_are_listed(self):
        report, table = self.report()
        sizes = {row["route"]: row["sizes"] for row in report["calls"] if row["call"] == "MPI_Send"}
        self.assertEqual(sizes["eager"], [{"up_to_bytes": 128, "messages": 3}])
        self.assertEqual(sizes["ipc"], [{"up_to_bytes": LARGE, "messages": 1}])
        (send,) = (row for row in report["by_call"] if row["call"] == "MPI_Send")
        self.assertEqual((send["ranks"], send["calls"], send["host_calls"]), (1, 5, 1))
        parts = (send[f"{part}_seconds"] for part in ("stream", "peer", "moving", "host"))
        self.assertAlmostEqual(sum(parts), send["seconds"])
        first, second = report["by_rank"]
        self.assertEqual((first["rank"], second["rank"], first["gpus"]), (0, 1, second["gpus"]))
        self.assertTrue(socket.gethostname().startswith(first["host"]))
        self.assertIn(f"ranks 0-1: {first['gpus'][0]} on {first['host']}\n", table)

    def test_a_late_rank_is_named_with_its_cause(self):
        for way, cause in (("sleep", "outside MPI"), ("stream", "waiting for its own GPU work")):
            for mps in ("on", "off"):
                with self.subTest(way=way, mps=mps):
                    report, table = self.report(way, program=UNEVEN, FERRY_SIM_MPS=mps)
                    self.assertEqual(report["late_rank"], 1, table)
                    self.assertRegex(table, f"Advice: Rank 1 is late: .* {cause}")
                    calls = {row["call"]: row for row in report["by_call"]}
                    for name, delays in (("MPI_Sendrecv", 2), ("MPI_Waitall", 2), ("MPI_Allreduce", 4)):
                        self.assertGreater(calls[name]["peer_seconds"], 0.05 * delays, table)
                        self.assertEqual(
                            calls[name]["stream_seconds"] > 0.05 * delays, way == "stream", table
                        )
                        if way == "sleep":
                            self.assertEqual(
                                (calls[name]["least"]["rank"], calls[name]["most"]["rank"]), (1, 0)
                            )

    def test_an_empty_report_points_to_the_manual(self):
        report, table = self.report("host", program=UNEVEN)
        self.assertEqual((report["calls"], report["by_call"][0]["host_calls"]), ([], 2))
        self.assertIn("docs/applications.md", table)

    def test_a_long_wait_says_what_it_is_for(self):
        said = self.succeeds(*TWO_RANKS, *RUN, UNEVEN, "wait", FERRY_WAIT_WARNING="600ms").stderr
        for wait in (
            "MPI_Recv from rank 1, tag 41, on MPI_COMM_WORLD; no GPU buffer",
            "MPI_Waitall, for MPI_Irecv from rank 1, tag 42, on MPI_COMM_WORLD; route not chosen yet; "
            "it follows the default stream\n",
            "MPI_Send to rank 1, tag 43, on MPI_COMM_WORLD; route (ipc|shared|mailbox); "
            "it follows the default stream, which is still busy",
            "MPI_Allreduce on MPI_COMM_WORLD; rank 1 of the job has not made the call",
        ):
            self.assertRegex(said, rf"ferry\[0\]: has waited \d.\d s in {wait}")
        self.assertNotIn("report on", said)

    def test_timelines_outlive_an_abort_or_a_signal(self):
        for way, last in (("abort", []), ("term", ["MPI_Barrier"])):
            with self.subTest(way):
                self.assertNotEqual(run(*TWO_RANKS, *RUN, "--trace", self.file, UNEVEN, way).returncode, 0)
                own = [self.file.with_suffix(f".rank{rank}.json") for rank in (0, 1)]
                events = [json.loads(path.read_text())["traceEvents"] for path in own]
                calls = [[event for event in each if event["ph"] == "X"] for each in events]
                self.assertEqual([call["name"] for call in calls[0]], ["MPI_Sendrecv"] * 2 + ["MPI_Recv"])
                self.assertEqual([call["name"] for call in calls[1]], ["MPI_Sendrecv"] * 2 + last)
                self.assertEqual(calls[0][-1]["args"], {"unfinished": True})
                self.assertIn(
                    ".rank*.json", json.loads(self.file.read_text())["traceEvents"][0]["args"]["name"]
                )

    def test_a_timeline_survives_the_programs_own_handler_and_change_of_folder(self):
        for way in ("chain", "chdir"):
            with self.subTest(way):
                inside = ["env", "-C", self.file.parent, f"FERRY_TRACE={self.file.name}"]
                self.succeeds(*TWO_RANKS, *inside, *RUN, UNEVEN, way)
                events = json.loads(self.file.read_text())["traceEvents"]
                self.assertEqual(sum(event["name"] == "MPI_Sendrecv" for event in events), 2)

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
        self.assertEqual(list(self.file.parent.iterdir()), [self.file])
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
        self.assertLessEqual(
            told | {"TPETRA_ASSUME_GPU_AWARE_MPI=1", "PYLOPS_MPI_CUDA_AWARE=1", "SLATE_GPU_AWARE_MPI=0"},
            set(printed),
        )
        self.assertFalse(any(line.startswith("MPICH_GPU_SUPPORT_ENABLED") for line in printed))


if __name__ == "__main__":
    main()
