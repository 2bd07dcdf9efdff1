"""What users rely on since the release is still there. Usage: surface_test.py BUILD_FOLDER ABI [CASE...]

released.txt and released.cpp list it. More may exist; nothing may be missing.
"""

import ast
import json
import re
import sys
import tempfile
from pathlib import Path

from common import ABI, BUILD, FERRY, LIBRARY, ROOT, TWO_RANKS, Case, main, run

SIMULATED = ["--simulate", "--mpi", ABI]


def released(section):
    text = re.sub(r"(?m)^#.*", "", Path(__file__).with_name("released.txt").read_text())
    parts = re.split(r"(?m)^\[(.+)\]$", text)
    return set(dict(zip(parts[1::2], parts[2::2]))[section].split())


def fields(value, path=""):
    """The path of every field in a JSON value, such as calls.route."""
    if isinstance(value, list):
        return {field for item in value for field in fields(item, path)}
    if isinstance(value, dict):
        return {
            field for key, item in value.items() for field in {path + key} | fields(item, f"{path}{key}.")
        }
    return set()


class SurfaceCase(Case):
    def holds(self, section, present):
        self.assertEqual(sorted(released(section) - set(present)), [], f"missing from [{section}]")


class Smoke(SurfaceCase):
    def test_symbols(self):
        exported = set(
            self.succeeds("nm", "-D", "--defined-only", "--format=just-symbols", LIBRARY).stdout.split()
        )
        declared = set(re.findall(r"\b(MPIX?_\w+)\s*\(", (BUILD / f"src/entry_points_{ABI}.ii").read_text()))
        self.assertIn("MPI_Send", declared)
        self.holds("symbols", exported)
        self.holds("MPI calls", exported | (released("MPI calls") - declared))


class Names(SurfaceCase):
    def test_headers(self):
        include = ROOT / "include"
        self.holds("headers", (str(path.relative_to(include)) for path in include.rglob("*")))

    def test_python(self):
        module = ast.parse((ROOT / "python/ferry/__init__.py").read_text())
        (public,) = (
            ast.literal_eval(node.value)
            for node in module.body
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
        )
        functions = [
            node for node in module.body if isinstance(node, ast.FunctionDef) and node.name in public
        ]
        parameters = [f"{node.name}({arg.arg})" for node in functions for arg in node.args.args]
        self.holds("Python", [node.name for node in functions] + parameters)

    def test_commands_and_flags(self):
        for command in ("ferry", "ferry run", "ferry doctor", "ferry bench", "ferry tune"):
            with self.subTest(command):
                usage = self.succeeds(FERRY, *command.split()[1:], "--help").stdout
                flags = ",".join(re.findall(r"(?m)^  ([-\w,]+)", usage)).split(",")
                self.holds(command, flags)
                if command == "ferry bench":
                    self.holds("benchmarks", re.split(r"[ ,]+", re.search(r"One of (.*)", usage)[1]))

    def test_settings(self):
        listed = json.loads(self.succeeds(FERRY, "doctor", *SIMULATED, "--settings", "--json").stdout)
        self.holds("settings", (setting["name"] for setting in listed))
        self.holds("JSON of doctor --settings", fields(listed))

    def test_counters_and_routes(self):
        routes = {f"{group}.{route}" for group in released("counter groups") for route in released("routes")}
        script = "import ctypes, sys; read = ctypes.CDLL(None).ferry_counter\n"
        script += "print(*(name for name in sys.argv[1:] if read(name.encode()) < 0))"
        names = sorted(routes | released("counters"))
        unknown = self.succeeds(sys.executable, "-c", script, "no.such", *names, LD_PRELOAD=str(LIBRARY))
        self.assertEqual(unknown.stdout.split(), ["no.such"])


class Json(SurfaceCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.file = Path(folder.name) / "written.json"

    def written_by(self, *arguments, **variables):
        self.succeeds(*TWO_RANKS, FERRY, *arguments, **variables)
        return fields(json.loads(self.file.read_text()))

    def test_report_and_trace(self):
        program = BUILD / f"tests/reported-{ABI}"
        for name in ("report", "trace"):
            flags = [f"--report={self.file}"] if name == "report" else ["--trace", self.file]
            found = self.written_by("run", *SIMULATED, *flags, program, FERRY_ROUTES="shared")
            self.holds(f"JSON of --{name}", found)

    def test_doctor(self):
        # The misspelt setting makes a finding.
        done = run(*TWO_RANKS, FERRY, "doctor", *SIMULATED, "--json", FERRY_SIM_DEVICES="2", FERRY_LOGG="1")
        self.holds("JSON of doctor", fields(json.JSONDecoder().raw_decode(done.stdout)[0]))

    def test_bench(self):
        briefly = ["latency", "-m", "8:8", "-i", "2", "-x", "0", "--compare", "--json", self.file]
        # The bare MPI is measured only on host buffers, and staging by hand only on the GPU's.
        found = set().union(*(self.written_by("bench", *SIMULATED, *briefly, end, end) for end in "DH"))
        self.holds("JSON of bench", found)


if __name__ == "__main__":
    main()
