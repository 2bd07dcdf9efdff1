"""What the tests of whole jobs share. Their arguments are BUILD_FOLDER ABI."""

import os
import subprocess
import sys
import unittest
from pathlib import Path

BUILD, ABI = Path(sys.argv[1]).resolve(), sys.argv[2]
ROOT = Path(__file__).resolve().parents[2]
FERRY = BUILD / "bin/ferry"
LIBRARY = BUILD / f"lib/libferry-{ABI}.so"
HAS_GPU = subprocess.run([ROOT / "scripts/has-gpu"], check=False).returncode == 0
RUN = [FERRY, "run", *([] if HAS_GPU else ["--simulate"])]
TWO_RANKS = [BUILD / f"launch-{ABI}", "2"]


def run(*command, **variables):
    environment = os.environ | variables
    return subprocess.run(
        command,
        env=environment,
        capture_output=True,
        text=True,
        timeout=100,
        check=False,
    )


class Case(unittest.TestCase):
    def succeeds(self, *command, **variables):
        done = run(*command, **variables)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done


class Result(unittest.TextTestResult):
    passed = 0

    def addSuccess(self, test):
        super().addSuccess(test)
        self.passed += 1


def main():
    """Runs the tests that any further arguments name. It exits with 77, ctest's "skipped", if all skip."""
    runner = unittest.TextTestRunner(verbosity=2, resultclass=Result)
    result = unittest.main(argv=sys.argv[:1] + sys.argv[3:], testRunner=runner, exit=False).result
    if not result.wasSuccessful() or not (result.passed or result.skipped):
        sys.exit(1)
    sys.exit(0 if result.passed else 77)
