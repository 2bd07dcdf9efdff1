"""Jobs that span hosts, mix processes, or meet failures. Usage: cluster_test.py BUILD_FOLDER ABI"""

import os
import re
import shutil
import tempfile
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from common import ABI, BUILD, FERRY, ROOT, TWO_RANKS, Case, main, run

MIXED = BUILD / f"tests/mixed-{ABI}"
TESTS = BUILD / f"tests/mpi_tests-{ABI}"
SIMULATE = [FERRY, "run", "--simulate"]
SMALL = {
    "FERRY_EAGER_LIMIT": "1k",
    "FERRY_IPC_THRESHOLD": "4k",
    "FERRY_IPC_THRESHOLD_SAME_GPU": "16k",
    "FERRY_COLLECTIVE_THRESHOLD": "1k",
    "FERRY_CHUNK_SIZE": "4k",
}
FAILING = [*TWO_RANKS, *SIMULATE, TESTS, "--gtest_filter=Failing.*"]
# The flags and settings of each way to place two ranks.
LAYOUTS = {
    "one GPU": ([], {}),
    "two GPUs": (["--spread"], {"FERRY_KERNEL_WAIT": "50ms"}),
    "two nodes": ([], {"FERRY_RANKS_PER_NODE": "1"}),
}
NOT_SWEPT = {
    "cuInit": "the simulator cannot fail it",
    "cuGetErrorName": "the simulator cannot fail it",
    "cuStreamDestroy": "only the route nccl calls it",
    "cuModuleUnload": "it only follows a failure to load a kernel",
    **dict.fromkeys(["cuMemUnmap", "cuMemAddressFree"], "it comes late, or after a failure to map"),
    "cuUserObjectRelease": "it only follows a failure of cuGraphRetainUserObject",
    "cuIpcCloseMemHandle": "it comes late, and the job without-cuIpcCloseMemHandle waits for it",
}


class Cluster(Case):
    def test_two_hosts_use_the_pipeline(self):
        if not all(shutil.which(tool) for tool in ("ip", "unshare", "nsenter")):
            self.skipTest("needs iproute2 and util-linux")
        script = ROOT / "tests/command/two_hosts.sh"
        done = run(script, ABI, TWO_RANKS[0], "env", "FERRY_LOG=routes", *SIMULATE, MIXED)
        if done.returncode == 77:
            self.skipTest("cannot make network namespaces: " + done.stderr)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertEqual(done.stderr.count("pipeline (the sender is on another node)"), 2, done.stderr)

    def test_ranks_without_a_driver_take_part(self):
        without = ["-n", "1", "env", "CUDA_VISIBLE_DEVICES=", "FERRY_HELPER_THREAD=off", FERRY, "run", MIXED]
        command = [*TWO_RANKS, *SIMULATE, MIXED, ":", *without]
        done = self.succeeds(*command, FERRY_LOG="routes", FERRY_RANKS_PER_NODE="1")
        self.assertRegex(done.stderr, r"from rank 0, .*: pipeline")
        self.assertRegex(done.stderr, r"to rank 2, .*: staged")

    @unittest.skipUnless(ABI == "openmpi", "Debian's MPICH cannot spawn")
    def test_spawned_processes_take_part_with_or_without_ferry(self):
        bare = ["env", "-u", "LD_PRELOAD", "CUDA_VISIBLE_DEVICES="]
        for child in (SIMULATE, bare):
            done = self.succeeds(*TWO_RANKS, *SIMULATE, MIXED, "spawn", *child, MIXED, FERRY_LOG="routes")
            self.assertRegex(done.stderr, r"to rank 2, .*: staged \(the receiver is in another job")

    def test_a_dynamic_window_across_nodes_may_be_made_before_any_gpu_is_used(self):
        command = [*TWO_RANKS, *SIMULATE, MIXED, "window"]
        done = self.succeeds(*command, FERRY_LOG="routes", FERRY_RANKS_PER_NODE="1")
        self.assertEqual(len(re.findall("MPI_Put of 4000 B at rank .: served", done.stderr)), 2, done.stderr)

    def test_a_callback_in_finalize_still_receives_gpu_messages(self):
        for threads in ("off", "on"):
            self.succeeds(*TWO_RANKS, *SIMULATE, MIXED, "callback", FERRY_ASYNC_PROGRESS=threads)

    def test_shared_memory_is_private_and_goes_with_a_killed_job(self):
        done = run(*TWO_RANKS, *SIMULATE, MIXED, "die")
        self.assertNotEqual(done.returncode, 0)
        self.assertEqual(done.stdout.count("600 /memfd:ferry-pool (deleted)"), 2, done.stdout)
        self.assertEqual([name for name in os.listdir("/dev/shm") if "ferry" in name], [])

    def outlive(self, mode, **variables):
        """The shell outlives the killed rank, so that the launcher does not end the job for it."""
        shell = ["sh", "-c", '"$@" || [ $? = 1 ] || sleep 20; exit 1', "sh"]
        keep_going = ["-disable-auto-cleanup"] if ABI == "mpich" else []
        return run(*TWO_RANKS, *keep_going, *shell, *SIMULATE, MIXED, mode, **variables)

    def test_a_rank_that_dies_leaves_no_kernel_waiting(self):
        done = self.outlive("announce", FERRY_SIM_MPS="on", FERRY_KERNEL_WAIT="60s")
        outcomes = re.findall("^(failed|succeeded)", done.stdout, re.MULTILINE)
        self.assertEqual(outcomes, ["failed", "failed", "succeeded"], done.stdout + done.stderr)

    def test_a_rank_that_dies_leaves_no_stream_waiting(self):
        for mode, concurrent in [("stream", "on"), ("stream", "off"), ("graph", "on"), ("graph", "off")]:
            done = self.outlive(mode, FERRY_SIM_MPS=concurrent)
            outcomes = re.findall("^(failed|succeeded)", done.stdout, re.MULTILINE)
            self.assertEqual(outcomes, ["succeeded", "succeeded", "failed"], done.stdout + done.stderr)
            self.assertIn("rank 1 has ended its process", done.stderr)

    def test_a_rank_that_dies_leaves_no_peer_waiting(self):
        done = self.outlive("outlive")
        self.assertEqual(len(re.findall("^failed", done.stdout, re.MULTILINE)), 3, done.stdout + done.stderr)
        self.assertIn("rank 1: its process has ended", done.stderr)

    def test_each_fallback_gives_its_cause_and_remedy_once(self):
        remedies = {
            "cuIpcOpenMemHandle": "Let every rank of a node see all of its GPUs",
            "cuMemHostRegister": "lower FERRY_PINNED_POOL",
            "cuMemAlloc": "Leave FERRY_DEVICE_POOL free",
            "cuModuleLoadData": "Build Ferry with a CUDA toolkit",
        }
        for call, remedy in remedies.items():
            command = [*TWO_RANKS, *SIMULATE, TESTS, "--gtest_filter=Fallback.*:Collectives.Reduce"]
            said = self.succeeds(*command, FERRY_SIM_FAIL=call, **SMALL).stderr.splitlines()
            self.assertEqual(len([line for line in said if line.startswith("ferry[0]")]), 1, said)
            self.assertTrue(all("CUDA_ERROR_UNKNOWN" in line and remedy in line for line in said), said)

    def test_ranks_that_each_see_one_gpu_are_right_and_are_told_the_cure(self):
        own_gpu = ["sh", "-c", 'CUDA_VISIBLE_DEVICES=${OMPI_COMM_WORLD_RANK-$PMI_RANK} exec "$@"', "sh"]
        for variables, cure in (({}, "CUDA_VISIBLE_DEVICES"), ({"SLURM_STEP_ID": "0"}, "--gpu-bind=none")):
            command = [TWO_RANKS[0], "3", *own_gpu, *SIMULATE, MIXED]
            (line,) = self.succeeds(*command, FERRY_SIM_DEVICES="3", **variables).stderr.splitlines()
            self.assertRegex(line, f"cannot see each other's GPUs.*{cure}")

    def test_without_shared_memory_messages_and_collectives_still_arrive(self):
        refuse = f"{BUILD}/tests/libfake_no_memfd.so"
        done = self.succeeds(
            *TWO_RANKS, "env", f"LD_PRELOAD={refuse}", *SIMULATE, MIXED, FERRY_ROUTES="shared"
        )
        self.assertEqual(done.stderr.count("Check the limits in `ulimit -a`"), 2, done.stderr)

    def driver_calls_of_rank_0(self, layout):
        flags, variables = LAYOUTS[layout]
        done = self.succeeds(*FAILING, *flags, "--count-driver-calls", **variables, **SMALL)
        return Counter({call: int(n) for call, n in re.findall(r"driver call (\w+) (\d+)", done.stdout)})

    def test_each_driver_call_may_fail(self):
        """A job fails if its failure never fires, so a run without one first shows which can."""
        (table,) = (ROOT / "src/gpu").rglob("driver.hpp")
        calls = [
            call for call in re.findall(r"X\((cu[A-Za-z0-9]+)", table.read_text()) if call not in NOT_SWEPT
        ]
        self.assertIn("cuMemcpyAsync", calls)
        made = {layout: self.driver_calls_of_rank_0(layout) for layout in LAYOUTS}
        unreached = [call for call in calls if not any(counts[call] for counts in made.values())]
        self.assertEqual(unreached, [], "Failing.* must reach these, or NOT_SWEPT say why it does not")

        # The ABIs take turns, and so do the layouts.
        turn = int(ABI == "mpich")
        cases = []
        for index, call in enumerate(calls):
            for place, nth in enumerate([0, 1, 3, 11]):  # 0 is every call
                layouts = [layout for layout in made if made[layout][call] >= max(nth, 1)]
                if layouts and (index + place) % 2 == turn:
                    flags = ["--only-rank-0-fails"] if (index + place) % 3 != 0 else []
                    cases.append((call, nth, layouts[(index // 2 + place // 2) % len(layouts)], flags))

        def attempt(case, retries=6):
            call, nth, layout, flags = case
            failure = f"{call}:{nth}" if nth else call
            variables = SMALL | LAYOUTS[layout][1] | {"FERRY_SIM_FAIL": failure}
            # Jobs that start together would race to make Open MPI's folder.
            with tempfile.TemporaryDirectory() as folder:
                done = run(*FAILING, *flags, *LAYOUTS[layout][0], TMPDIR=folder, **variables)
            # Timing sways how often a call is made, so it may take an earlier call, or another job.
            missed = retries > 0 and "never fired" in done.stdout and "FAILED" not in done.stdout
            earlier = nth // 2 if nth > 1 else nth
            return attempt((call, earlier, layout, flags), retries - 1) if missed else done

        # Most of a job's time is spent asleep in its launcher.
        with ThreadPoolExecutor(2) as pool:
            for case, done in zip(cases, pool.map(attempt, cases)):
                with self.subTest(case):
                    self.assertEqual(done.returncode, 0, done.stdout + done.stderr)


if __name__ == "__main__":
    main()
