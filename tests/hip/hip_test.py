"""The back end for AMD GPUs, on the simulator. Usage: hip_test.py BUILD_FOLDER ABI"""

import re
import sys
import tempfile
import unittest
from pathlib import Path

from common import ABI, BUILD, FERRY, LIBRARY, TWO_RANKS, Case, main, run

BUNDLE = BUILD / "src/kernels.hipfb"
EXAMPLE = BUILD / "examples/hip-ring"
SIMULATED = ["--simulate", "--mpi", ABI]
HAS_KERNELS = BUNDLE.stat().st_size > 0
QUERIES = f"""
import ctypes
ferry, answer = ctypes.CDLL({str(LIBRARY)!r}), ctypes.c_int()
print(*(getattr(ferry, "MPIX_Query_" + name + "_support")() for name in ("cuda", "rocm", "hip")), end="")
for gpu_type in range(3):
    ferry.MPIX_GPU_query_support(gpu_type, ctypes.byref(answer))
    print("", answer.value, end="")
"""


class Programs(Case):
    @unittest.skipUnless(EXAMPLE.exists(), "needs HIP's headers")
    def test_a_program_that_links_hip_gets_that_face(self):
        done = self.succeeds(*TWO_RANKS, FERRY, "run", *SIMULATED, EXAMPLE, FERRY_LOG="routes")
        self.assertEqual(done.stdout.count("0 of 4 kinds"), 2)
        self.assertIn(": ipc", done.stderr)
        self.assertIn("the ranks are concurrent", done.stderr)

    def test_the_queries_answer_for_one_vendor(self):
        for gpu, answers in (("cuda", "1 0 0 1 0 0"), (" ROCm", "0 1 1 0 0 1")):
            done = self.succeeds(FERRY, "run", *SIMULATED, sys.executable, "-c", QUERIES, FERRY_GPU=gpu)
            self.assertEqual(done.stdout, answers)

    def test_binding_orders_rocrs_list(self):
        command = [*TWO_RANKS, FERRY, "run", *SIMULATED, "--bind-gpu", "printenv", "ROCR_VISIBLE_DEVICES"]
        variables = {"FERRY_GPU": "hip", "FERRY_SIM_DEVICES": "4", "ROCR_VISIBLE_DEVICES": "3,1"}
        self.assertEqual(sorted(self.succeeds(*command, **variables).stdout.split()), ["1,3", "3,1"])
        done = self.succeeds(*command, HIP_VISIBLE_DEVICES="0,1", **variables)
        self.assertEqual(done.stdout.split(), ["3,1", "3,1"])
        self.assertIn("binds nothing while HIP_VISIBLE_DEVICES", done.stderr)

    @unittest.skipUnless(HAS_KERNELS, "needs a compiler for AMD GPUs")
    def test_the_bench_takes_rocm(self):
        for test in ("latency", "halo"):
            options = [test, "-d", "rocm", "-m", "8k:8k", "-i", "2", "-x", "1"]
            self.succeeds(*TWO_RANKS, FERRY, "bench", *SIMULATED, *options, FERRY_GPU="hip")

    @unittest.skipUnless(HAS_KERNELS, "needs a compiler for AMD GPUs")
    def test_the_doctor_checks_every_route_and_only_a_valid_setting_turns_polling_on(self):
        launcher = " ".join(map(str, TWO_RANKS))
        done = run(
            FERRY,
            "doctor",
            *SIMULATED,
            "--bind-gpu",
            "--every-route",
            launcher,
            FERRY_GPU="hip",
            FERRY_KERNEL_WAIT="soon",
        )
        said = " ".join(done.stdout.split())
        runs = [routes.split(", ") for routes in re.findall(r"by these routes: ([a-z, ]+)\.", said)]
        self.assertEqual(len(runs), 5, done.stdout + done.stderr)
        self.assertIn("for HIP 6.0", said)
        self.assertLessEqual(
            {"self", "eager", "ipc", "shared", "staged"}, {name for each in runs[:-1] for name in each}
        )
        self.assertEqual(
            [{"mailbox", "stream"} & set(each) for each in runs], [set()] * 4 + [{"mailbox", "stream"}]
        )


@unittest.skipUnless(HAS_KERNELS, "needs a compiler for AMD GPUs")
class CodeObjects(Case):
    def tool(self, name, *arguments):
        compiler = re.search(r"(?m)^FERRY_HIP_COMPILER:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
        path = Path(self.succeeds(compiler, f"-print-prog-name={name}").stdout.strip())
        if not path.exists():
            self.skipTest(f"needs {name}")
        return self.succeeds(path, *arguments).stdout

    def test_they_disassemble_and_take_what_the_host_passes(self):
        listed = self.succeeds(BUILD / "tests/hip/kernel-arguments").stdout.splitlines()
        host = {name: list(map(int, numbers)) for name, *numbers in map(str.split, listed)}
        bundler = ["clang-offload-bundler", "--type=o", f"--input={BUNDLE}"]
        targets = [target for target in self.tool(*bundler, "--list").split() if "amdgcn" in target]
        self.assertTrue(targets)
        for target in targets:
            with self.subTest(target), tempfile.NamedTemporaryFile() as code:
                self.tool(*bundler, "--unbundle", f"--targets={target}", f"--output={code.name}")
                text = self.tool("llvm-objdump", "-d", code.name)
                self.assertGreaterEqual(text.count("s_endpgm"), len(host))
                self.assertNotIn("<unknown>", text)
                self.assertNotRegex(self.tool("llvm-readelf", "--dyn-syms", code.name), r"UND \w")
                notes = self.tool("llvm-readelf", "--notes", code.name).split(".agpr_count")[1:]
                kernels = {re.search(r"\.name: +(ferry_\w+)", each)[1]: each for each in notes}
                self.assertEqual(kernels.keys(), host.keys())
                for name, (threads, *arguments) in host.items():
                    self.assertRegex(kernels[name], rf"max_flat_workgroup_size: +{threads}\n")
                    expected, end = [], 0
                    for size, alignment in zip(arguments[::2], arguments[1::2]):
                        start = -(-end // alignment) * alignment
                        expected.append((str(start), str(size)))
                        end = start + size
                    by_value = r"\.offset: +(\d+)\s+\.size: +(\d+)\s+\.value_kind: +by_value"
                    self.assertEqual(re.findall(by_value, kernels[name]), expected, name)
                    self.assertLessEqual(
                        int(re.search(r"kernarg_segment_size: +(\d+)", kernels[name])[1]), 4096
                    )


if __name__ == "__main__":
    main()
