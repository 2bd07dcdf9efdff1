"""Tests of `ferry doctor` and --bind-gpu. Usage: doctor_test.py BUILD_FOLDER ABI [TEST...]

They use the simulator even beside a GPU, since they set up machines of their own.
"""

import ctypes.util
import json
import os
import re
import shutil
import sys
import tempfile
import unittest
from pathlib import Path

from common import ABI, BUILD, FERRY, ROOT, Case, main, run

LAUNCH = BUILD / f"launch-{ABI}"
DOCTOR = [FERRY, "doctor", "--simulate", "--mpi", ABI]
BIND = [FERRY, "run", "--simulate", "--mpi", ABI, "--bind-gpu"]
PRETENDER = str(BUILD / "tests/doctor/libfake_pretender.so")
AWARE = str(BUILD / f"tests/libfake_aware_{ABI}.so")
OTHER_ABI = "mpich" if ABI == "openmpi" else "openmpi"
OTHER_PROGRAM = BUILD / f"lib/ferry/doctor-{OTHER_ABI}"
PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]

# For speed: this Python comes before any wrapper, and Open MPI starts no daemon and seeks no network.
PROGRAMS = os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
os.environ.update(OMPI_MCA_ess_singleton_isolated="1", OMPI_MCA_pml="ob1")
os.environ.pop("CUDA_VISIBLE_DEVICES", None)


def ranks_with(*variables):
    """A job of one doctor for each list of NAME=VALUE."""
    words = [word for own in variables for word in (":", "-n", "1", "env", *own, *DOCTOR, "--json")]
    return [LAUNCH, *words[2:]]


class DoctorCase(Case):
    def report(self, *command, **variables):
        done = run(*(command or [*DOCTOR, "--json"]), **variables)
        self.assertTrue(done.stdout.startswith("{"), done.stdout + done.stderr)
        report = json.JSONDecoder().raw_decode(done.stdout)[0]  # a launcher may add its own complaint
        self.assertEqual(done.returncode, report["status"], done.stdout + done.stderr)
        return report

    def finds(self, report, name, severity, text=""):
        found = [f for f in report["findings"] if f["id"] == name and text in f["text"] + f["remedy"]]
        self.assertEqual([f["severity"] for f in found], [severity], report["findings"])
        self.assertGreaterEqual(report["status"], ["note", "warning", "fault"].index(severity))
        return found[0]

    def lacks(self, report, *names):
        self.assertEqual([f for f in report["findings"] if f["id"] in names], [])

    def need_private_mounts(self):
        if not shutil.which("unshare") or run(*PRIVATE_MOUNTS, "mount -t tmpfs none /dev/shm").returncode:
            self.skipTest("cannot make a mount namespace")


class Smoke(DoctorCase):
    def test_it_says_whether_a_pair_is_concurrent(self):
        for options, mps, expected in (([], "off", False), ([], "on", True), (["--bind-gpu"], "off", True)):
            report = self.report(LAUNCH, "2", *DOCTOR, *options, "--json", FERRY_SIM_MPS=mps)
            self.assertEqual({t["concurrent"] for t in report["transfers"]}, {expected})

    def test_every_kind_of_pair_moves_data_over_an_mpi_without_cuda(self):
        report = self.report(LAUNCH, "4", *DOCTOR, "--bind-gpu", "--json", FERRY_RANKS_PER_NODE="3")
        self.assertEqual((report["mpi"]["trial"], bool(report["mpi"]["claims_gpu"])), ("crashes", False))
        self.assertEqual([t["ok"] for t in report["transfers"]], [True] * 8)
        routes = {t["pair"]: t["route"] for t in report["transfers"] if t["bytes"] > 1024}
        self.assertEqual(
            routes, {"self": "self", "same-gpu": "ipc", "other-gpu": "ipc", "other-node": "pipeline"}
        )
        self.assertEqual([gpu["peers"] for gpu in report["ranks"][1]["gpus"]], [[1], [0]])
        self.lacks(report, "gpus-idle", "gpus-hidden", "environment-differs", "mpi-gpu-off", "stopped")
        self.assertLess(report["status"], 2)


class HostMpi(DoctorCase):
    def test_an_mpi_without_cuda_is_no_obstacle(self):
        done = run(*DOCTOR, BUILD / f"lib/ferry/doctor-{ABI}", FERRY_PINNED_POOL="4m")
        for text in ("GPU-aware +no: ", "note: mpi-without-cuda", "no obstacle", "4 MiB by self, right"):
            self.assertRegex(done.stdout, text)
        self.assertEqual(done.returncode, int("\nwarning: " in done.stdout), done.stdout)

    def test_an_aware_mpi_passes_and_gets_the_native_route(self):
        variables = ["FERRY_NATIVE=on", "FERRY_RANKS_PER_NODE=1", f"LD_PRELOAD={AWARE}", f"PATH={PROGRAMS}"]
        repeated = f"PATH={PROGRAMS}:{PROGRAMS}"
        report = self.report(*ranks_with(variables, [*variables, repeated]))
        self.assertEqual((report["mpi"]["trial"], report["mpi"]["claims_gpu"]), ("works", True))
        self.assertEqual((report["transfers"][-1]["route"], report["transfers"][-1]["ok"]), ("native", True))
        self.lacks(report, "mpi-without-cuda", "native-forced", "environment-differs")

    def test_names_the_switch_that_is_off(self):
        for version, switch, off in (
            ("MVAPICH2 Version : 2.3.7\n--enable-cuda", "MV2_USE_CUDA", ""),
            ("MVAPICH Version: 4.1\n--with-cuda=/opt", "MVP_ENABLE_GPU", "0"),
            ("MPI VERSION : CRAY MPICH version 8.1.30", "MPICH_GPU_SUPPORT_ENABLED", ""),
        ):
            with self.subTest(switch):
                pretend = {"LD_PRELOAD": PRETENDER, "PRETEND_VERSION": version}
                self.finds(self.report(**pretend, **{switch: off}), "mpi-gpu-off", "note", f"{switch}=1")
                self.lacks(self.report(**pretend, **{switch: "1"}), "mpi-gpu-off", "mpi-without-cuda")

    @unittest.skipUnless(ABI == "openmpi", "it is Open MPI's parameter")
    def test_names_opal_cuda_support(self):
        report = self.report(LD_PRELOAD=PRETENDER, PRETEND_OPAL="0")
        self.finds(report, "mpi-gpu-off", "note", "--mca opal_cuda_support 1")

    @unittest.skipUnless(ctypes.util.find_library("ucp"), "needs UCX")
    def test_names_ucx_tls(self):
        report = self.report(LD_PRELOAD=f"{PRETENDER}:libucp.so.0", PRETEND_CLAIM="1", UCX_TLS="self,tcp")
        self.finds(report, "mpi-gpu-off", "note", "UCX_TLS=self,tcp")

    @unittest.skipUnless(ABI == "openmpi", "MPICH may load UCX, which Ferry then distrusts")
    def test_sees_through_a_false_claim(self):
        report = self.report(LD_PRELOAD=PRETENDER, PRETEND_CLAIM="1", PRETEND_OPAL="1", FERRY_NATIVE="auto")
        self.finds(report, "mpi-false-claim", "warning", "FERRY_NATIVE=off")

    def report_on_open_mpi_with_cuda(self, *variables):
        own = ["PRETEND_CLAIM=1", "PRETEND_OPAL=1", "FERRY_NATIVE=auto", "FERRY_RANKS_PER_NODE=1", *variables]
        report = self.report(*ranks_with(own, own))
        self.assertTrue(report["transfers"][-1]["ok"])
        return report

    @unittest.skipUnless(ABI == "openmpi", "it is Open MPI's transport")
    def test_a_claim_is_believed_over_ob1(self):
        report = self.report_on_open_mpi_with_cuda(f"LD_PRELOAD={PRETENDER}:{AWARE}")
        self.assertEqual(report["transfers"][-1]["route"], "native")

    @unittest.skipUnless(ABI == "openmpi", "it is Open MPI's transport")
    def test_a_claim_is_not_believed_over_libfabric(self):
        if not re.search(r"mtl: ofi .*Component v4\.", run("sh", "-c", "ompi_info").stdout):
            self.skipTest("needs Open MPI 4 with libfabric")
        transport = ["OMPI_MCA_pml=cm", "OMPI_MCA_mtl=ofi", "OMPI_MCA_mtl_ofi_provider_include=tcp;ofi_rxm"]
        pretend = [f"LD_PRELOAD={PRETENDER}", "PRETEND_SEND=crash"]  # the trial would hang until its limit
        report = self.report_on_open_mpi_with_cuda(*pretend, "FI_TCP_IFACE=lo", *transport)
        self.assertEqual(report["transfers"][-1]["route"], "pipeline")
        self.finds(report, "mpi-gpu-off", "note", "mtl ofi")

    def test_outlasts_a_trial_that_hangs(self):
        command = [*DOCTOR, "--json", "--timeout", "2"]
        report = self.report(*command, LD_PRELOAD=PRETENDER, PRETEND_SEND="hang", FERRY_NATIVE="on")
        self.assertEqual(report["mpi"]["trial"], "hangs")
        self.finds(report, "native-forced", "fault")

    def test_reports_when_mpi_crashes_or_hangs(self):
        for how, seconds in (("crash", "30"), ("hang", "2")):
            report = self.report(
                *DOCTOR, "--json", "--timeout", seconds, LD_PRELOAD=PRETENDER, PRETEND_INIT=how
            )
            self.finds(report, "stopped", "fault", "while starting MPI")


@unittest.skipUnless(OTHER_PROGRAM.exists(), "needs a second MPI")
class Linking(DoctorCase):
    def test_a_program_of_another_mpi(self):
        with tempfile.TemporaryDirectory() as folder:
            program = shutil.copy(OTHER_PROGRAM, Path(folder, 'a "b" $(c)\\'))
            report = self.report(LAUNCH, "1", FERRY, "doctor", "--simulate", "--json", program)
        self.finds(report, "mpi-mismatch", "fault", f"{program} is linked to {OTHER_ABI}")

    def test_an_mpi4py_of_another_mpi(self):
        with tempfile.TemporaryDirectory() as folder:
            package = Path(folder, "mpi4py")
            package.mkdir()
            (package / "__init__.py").touch()
            shutil.copy(OTHER_PROGRAM, package / "MPI.so")
            report = self.report(*ranks_with([f"PYTHONPATH={folder}"]))
        self.finds(report, "mpi-mismatch", "warning", "mpi4py")


class Machine(DoctorCase):
    def test_variables_that_differ_and_idle_gpus(self):
        odd = [f"PATH={os.environ['PATH']}:/odd", "LD_LIBRARY_PATH=/odd\udcff", "FERRY_CHUNK_SIZE=1m"]
        report = self.report(*ranks_with(["FERRY_EAGER_LIMIT=8192", "FERRY_LOGG=1"], odd))
        for name in ("/odd' on", "LD_LIBRARY_PATH is", "FERRY_CHUNK_SIZE is '2 MiB' on rank 0, but '1 MiB'"):
            self.assertEqual(self.finds(report, "environment-differs", "warning", name)["ranks"], [1])
        self.assertNotIn("FERRY_EAGER_LIMIT", str(report))
        self.finds(report, "bad-setting", "warning", "FERRY_LOGG")
        self.assertEqual(self.finds(report, "gpus-idle", "warning", "--bind-gpu")["ranks"], [0, 1])

    def test_the_tuned_file(self):
        with tempfile.NamedTemporaryFile("w") as file:
            print("format = 1", "chunk_size = 64k", "eager_limit = much", sep="\n", file=file, flush=True)
            report = self.report(FERRY_CONFIG=file.name)
            self.finds(report, "tuned", "note", file.name)
            self.finds(report, "bad-setting", "warning", "line 3")
            listed = run(*DOCTOR, "--settings", FERRY_CONFIG=file.name)
            self.assertIn("64 KiB (default: 2 MiB)", listed.stdout)
            self.assertEqual((listed.returncode, listed.stderr.count("line 3")), (1, 1))

    def test_gpus_hidden_from_peers(self):
        report = self.report(*ranks_with(*[[f"CUDA_VISIBLE_DEVICES={gpus}"] for gpus in ("0", "1", "")]))
        self.assertEqual(self.finds(report, "gpus-hidden", "warning")["ranks"], [0, 1])
        self.assertEqual(self.finds(report, "no-gpu", "warning")["ranks"], [2])
        self.assertEqual(report["transfers"][-1]["route"], "shared")

    def test_no_gpu(self):
        report = self.report(CUDA_VISIBLE_DEVICES="")
        self.finds(report, "no-gpu", "fault", "CUDA_VISIBLE_DEVICES")
        self.assertEqual((report["mpi"]["trial"], report["transfers"]), ("not-tried", []))

    def test_no_driver(self):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "libcuda.so.1").touch()  # it hides any real one, and does not load
            path = f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"
            report = self.report(FERRY, "doctor", "--mpi", ABI, "--json", LD_LIBRARY_PATH=path)
        self.finds(report, "no-driver", "fault")

    def test_a_gpu_that_fails(self):
        self.finds(self.report(FERRY_SIM_FAIL="cuMemAlloc"), "gpu-unusable", "fault")
        report = self.report(FERRY_SIM_FAIL="cuStreamQuery")
        self.finds(report, "transfer-failed", "fault", "4 MiB")

    def test_low_limits(self):
        limited = ["sh", "-ec", 'ulimit -l 64; ulimit -f 131072; exec "$@"', "sh"]
        report = self.report(*limited, *DOCTOR, "--json", FERRY_SIM_FAIL="cuMemHostRegister")
        self.finds(report, "pinned-memory", "warning")
        self.finds(report, "shared-memory", "warning", "ulimit -f")
        self.assertIn("`ulimit -l` is 64 KiB", str(report["findings"]))

    def test_a_small_dev_shm(self):
        self.need_private_mounts()
        script = 'mount -t tmpfs -o size=32m none /dev/shm; exec "$@"'
        report = self.report(*PRIVATE_MOUNTS, script, "sh", *DOCTOR, "--json")
        self.finds(report, "shared-memory", "warning", "/dev/shm has")


class Options(Case):
    def test_lists_every_setting_without_starting_mpi(self):
        unable = {"LD_PRELOAD": PRETENDER, "PRETEND_INIT": "crash", "FERRY_CHUNK_SIZE": "64k"}
        listed = {
            s["name"]: s for s in json.loads(self.succeeds(*DOCTOR, "--settings", "--json", **unable).stdout)
        }
        self.assertEqual(
            set(listed), set(re.findall(r"^\| `(FERRY_\w+)`", (ROOT / "docs/settings.md").read_text(), re.M))
        )
        self.assertEqual(
            [listed["FERRY_CHUNK_SIZE"][key] for key in ("default", "value")], ["2 MiB", "64 KiB"]
        )
        self.assertIn("64 KiB (default: 2 MiB)", self.succeeds(*DOCTOR, "--settings", **unable).stdout)

    def test_explains_misuse(self):
        self.assertEqual(run(*DOCTOR, "./no-such-program").returncode, 127)
        self.assertGreater(run(*DOCTOR, "--timeout", "0").returncode, 2)


class Binding(DoctorCase):
    def test_goes_by_each_launchers_local_rank_and_keeps_to_a_given_list(self):
        show = [*BIND, "printenv", "CUDA_VISIBLE_DEVICES"]
        for name in ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK"):
            done = self.succeeds(*show, FERRY_SIM_DEVICES="4", SLURM_LOCALID="1", **{name: "6"})
            self.assertEqual(done.stdout, "2,0,1,3\n")
        done = self.succeeds(*show, FERRY_SIM_DEVICES="4", SLURM_LOCALID="1", CUDA_VISIBLE_DEVICES="3,1,-1,2")
        self.assertEqual(done.stdout, "1,3\n")
        self.assertEqual(self.succeeds(*show, SLURM_LOCALID="1", CUDA_VISIBLE_DEVICES="").stdout, "\n")

    @unittest.skipIf(len(os.sched_getaffinity(0)) < 2, "needs two CPUs")
    def test_gives_each_rank_a_gpu_of_its_own_near_its_cpus(self):
        self.need_private_mounts()
        a, b = sorted(os.sched_getaffinity(0))[:2]
        machine = f"""mount -t tmpfs none /sys/bus; mkdir -p /sys/bus/pci/devices; cd /sys/bus/pci/devices
            for gpu in 0:{b} 1:{b} 2:{a}-{a} 3:9000,{a}; do
              mkdir ffff:0${{gpu%:*}}:00.0; echo ${{gpu#*:}} >ffff:0${{gpu%:*}}:00.0/local_cpulist
            done
            rank=0
            for cpu in $CPUS; do
              taskset -c $cpu env MPI_LOCALNRANKS=4 MPI_LOCALRANKID=$rank "$@" &
              rank=$((rank + 1))
            done
            wait"""
        # Like the ranks of a real job, none leaves before all have started.
        show = """echo $MPI_LOCALRANKID $CUDA_VISIBLE_DEVICES; touch /sys/bus/$MPI_LOCALRANKID
            until [ $(ls /sys/bus | wc -l) = 5 ]; do sleep 0.05; done"""
        for cpus, gpus in (((a, a, b, b), "2301"), ((a, b, a, b), "2031"), ((a, a, a, a), "2301")):
            command = [*PRIVATE_MOUNTS, machine, "sh", *BIND, "sh", "-c", show]
            done = self.succeeds(*command, CPUS=" ".join(map(str, cpus)), FERRY_SIM_DEVICES="4")
            self.assertEqual("".join(line[2] for line in sorted(done.stdout.splitlines())), gpus)


if __name__ == "__main__":
    main()
