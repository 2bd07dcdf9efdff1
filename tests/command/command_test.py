"""Tests of `ferry run` and of the built libraries. Usage: command_test.py BUILD_FOLDER ABI"""

import ctypes.util
import os
import shutil
import sys
import tempfile
import unittest
from pathlib import Path

from common import ABI, BUILD, FERRY, HAS_GPU, LIBRARY, ROOT, RUN, TWO_RANKS, Case, main, run

SIMULATOR = BUILD / "lib/ferry-simulator/libcuda.so.1"
PROGRAM = BUILD / f"tests/lifetime-{ABI}"
YES = "before=1,1,0 after=1,1,0 single=1 untouched=1"


def python_with(*modules):
    for python in (sys.executable, "/usr/bin/python3"):
        if shutil.which(python) and run(python, "-c", "import " + ", ".join(modules)).returncode == 0:
            return python
    return None


class Command(Case):
    def test_says_yes_around_init_and_lets_the_program_choose_its_gpu_later(self):
        done = self.succeeds(*TWO_RANKS, *RUN, PROGRAM, "0")
        self.assertEqual(done.stdout, f"{YES} gpus=1\n")
        self.assertEqual(done.stderr, "")

    def test_says_no_and_nothing_else_without_a_gpu(self):
        with_driver = [*TWO_RANKS, *RUN, PROGRAM]
        without_driver = [*TWO_RANKS, FERRY, "run", PROGRAM]
        for command in (with_driver, without_driver):
            done = self.succeeds(*command, CUDA_VISIBLE_DEVICES="")
            self.assertRegex(done.stdout, "^before=0,0,0 after=0,0,0 single=1 .* gpus=0")
            self.assertEqual(done.stderr, "")

    def test_gpus_hidden_from_each_other_get_a_slower_route_and_a_remedy(self):
        done = self.succeeds(*TWO_RANKS, FERRY, "run", "--simulate", PROGRAM, "1", FERRY_LOG="routes")
        self.assertIn("use `ferry run --bind-gpu`", done.stderr)
        self.assertRegex(done.stderr, r"shared \(.*not ipc: the driver refused it\)")

    def test_logs_routes_and_complains_once(self):
        done = self.succeeds(*TWO_RANKS, *RUN, PROGRAM, "0", FERRY_LOG=" Routes", FERRY_LOGG="1")
        self.assertRegex(
            done.stderr, r"ferry\[1\]: receive 4194304 B from rank 0, tag 0, GPU to GPU: ipc \(one copy"
        )
        self.assertEqual(done.stderr.count("FERRY_LOGG is not a setting; did you mean FERRY_LOG?"), 1)

    def test_runs_without_a_launcher_and_by_hand(self):
        self.assertIn(YES, self.succeeds(*RUN, PROGRAM).stdout)
        preload = f"LD_PRELOAD={LIBRARY}" + ("" if HAS_GPU else f" {SIMULATOR}")
        self.assertIn(YES, self.succeeds(*TWO_RANKS, "env", preload, PROGRAM).stdout)

    @unittest.skipIf(ABI == "standard", "no launcher stands for that ABI")
    def test_takes_the_abi_from_the_launcher_for_a_wrapper_script(self):
        self.assertIn(YES, self.succeeds(*TWO_RANKS, *RUN, "sh", "-c", '"$0"', PROGRAM).stdout)

    def test_finds_the_program_behind_a_wrapper_when_the_launcher_does_not_tell(self):
        under_srun = {"SLURM_STEP_NUM_TASKS": "1", "PMI_RANK": "0"}
        with tempfile.TemporaryDirectory() as folder:
            wrapper = Path(folder) / "wrapper.sh"
            for line, arguments in (("", ["--flag", "/etc", PROGRAM]), (f'exec "{PROGRAM}" --flag', [])):
                wrapper.write_text(f'#!/bin/sh\necho "$LD_PRELOAD"; exit\n{line}\n')
                wrapper.chmod(0o755)
                for variables in ({}, under_srun):
                    preloaded = self.succeeds(FERRY, "run", wrapper, *arguments, **variables).stdout
                    self.assertIn(f"libferry-{ABI}.so", preloaded)

    def test_runs_nothing_that_a_wrapper_only_names(self):
        with tempfile.TemporaryDirectory() as folder:
            wrapper, named, sign = (Path(folder) / name for name in ("wrapper.sh", "python_clean.sh", "ran"))
            named.write_text(f"#!/bin/sh\ntouch {sign}\n")
            wrapper.write_text(f"#!/bin/sh\nexit\n{named}\n# {PROGRAM}\n")
            for script in (wrapper, named):
                script.chmod(0o755)
            done = run(FERRY, "run", wrapper, named, SLURM_STEP_NUM_TASKS="1")
            self.assertFalse(sign.exists(), done.stderr)

    def test_keeps_an_existing_preload_arguments_and_status(self):
        existing = ctypes.util.find_library("m")
        script = 'printf "%s\\n" "$LD_PRELOAD" "$@"; exit 7'
        words = ["--mpi", "a b", "", "--help", "$HOME"]
        done = run(FERRY, "run", "--mpi", ABI.upper(), "sh", "-c", script, "sh", *words, LD_PRELOAD=existing)
        preload, *arguments = done.stdout.split("\n")[:-1]
        self.assertEqual(preload.split(":")[:2], [existing, str(LIBRARY)])
        self.assertEqual((arguments, done.returncode), (words, 7))

    def test_works_from_a_folder_with_a_space(self):
        with tempfile.TemporaryDirectory(prefix="ferry test ") as folder:
            for part in ("bin", "lib"):
                shutil.copytree(BUILD / part, Path(folder, part), symlinks=True)
            self.assertIn(YES, self.succeeds(Path(folder, "bin/ferry"), *RUN[1:], PROGRAM).stdout)

    def test_explains_misuse(self):
        missing = run(FERRY, "run", "no-such-program")
        self.assertEqual(
            (missing.returncode, missing.stderr), (127, "ferry: no-such-program: no such program\n")
        )
        self.assertIn("program to run is required", run(FERRY, "run").stderr)
        self.assertIn("openmpi", run(FERRY, "run", "--mpi", "other", "true").stderr)

    def test_the_library_exports_only_its_interface(self):
        symbols = self.succeeds("nm", "-D", "--defined-only", "--format=just-symbols", LIBRARY).stdout.split()
        self.assertIn("MPI_Send", symbols)
        others = [name for name in symbols if not name.startswith(("MPI_", "MPIX_"))]
        names = ["bfloat16", "counter", "enqueue_on", "float16", "follow_stream"]
        names += ["private_retune", "private_set_stream_finder"]
        self.assertEqual(sorted(others), ["__gmon_start__", *(f"ferry_{name}" for name in names)])

    def test_the_examples_check_out(self):
        demo = self.succeeds(*TWO_RANKS, *RUN, BUILD / f"examples/demo-{ABI}")
        self.assertEqual(demo.stderr.count(": right"), 3)
        halo = BUILD / "examples" / (f"halo-{ABI}" if HAS_GPU else f"halo-simulated-{ABI}")
        for ranks in ("1", "4"):
            self.assertIn(": right", self.succeeds(TWO_RANKS[0], ranks, *RUN, halo).stdout)
        self.assertIn(": right", self.succeeds(*TWO_RANKS, *RUN, halo, "8", "2", "rows").stdout)

    @unittest.skipUnless(HAS_GPU, "its kernels need a real GPU")
    def test_the_conjugate_gradient_example_converges(self):
        for ranks, *edge in (("1",), ("2",), ("3", "50"), ("2", "2")):
            done = self.succeeds(TWO_RANKS[0], ranks, BUILD / f"examples/cg-{ABI}", *edge)
            self.assertIn(": right", done.stdout)

    def test_a_child_process_without_mpi_is_undisturbed(self):
        self.assertEqual(self.succeeds("echo", "fine", LD_PRELOAD=str(LIBRARY)).stdout, "fine\n")

    def check_script(self, script, *modules, **variables):
        python = python_with(*modules)
        vendor = python and run(python, "-c", "from mpi4py import MPI; print(MPI.get_vendor()[0])").stdout
        if not vendor or vendor.strip().replace(" ", "").lower() != ABI:
            self.skipTest(f"no Python has {' and '.join(modules)} for {ABI}")
        with tempfile.TemporaryDirectory() as packages:
            shutil.copytree(ROOT / "python/ferry", Path(packages, "ferry"))
            Path(packages, "ferry/bin").symlink_to(FERRY.parent)
            Path(packages, "ferry/share").mkdir()
            Path(packages, "ferry/share/ferry").symlink_to(ROOT)  # for VERSION
            folders = [packages, str(ROOT / "tests/python"), os.environ.get("PYTHONPATH")]
            path = os.pathsep.join(filter(None, folders))
            done = self.succeeds(*TWO_RANKS, *RUN, python, "-B", script, PYTHONPATH=path, **variables)
        self.assertIn("right", done.stdout)

    def test_mpi4py_takes_raw_gpu_memory(self):
        self.check_script(Path(__file__).with_name("raw_memory.py"), "mpi4py")

    def test_python_is_asked_for_streams_until_it_exits_unless_the_setting_names_one(self):
        for stream in ("default", "per-thread", "none"):
            self.check_script(Path(__file__).with_name("python_exit.py"), "mpi4py", FERRY_STREAM=stream)

    @unittest.skipUnless(HAS_GPU, "CuPy needs a real GPU")
    def test_the_cupy_stencil_agrees_with_numpy(self):
        self.check_script(ROOT / "examples/cupy_stencil.py", "mpi4py", "cupy")

    @unittest.skipUnless(HAS_GPU, "CuPy needs a real GPU")
    def test_mpi4py_takes_cupy_arrays(self):
        self.check_script(ROOT / "examples/cupy_arrays.py", "mpi4py", "cupy")


if __name__ == "__main__":
    main()
