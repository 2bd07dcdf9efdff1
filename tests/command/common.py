"""What the tests of whole jobs share. Their arguments are BUILD_FOLDER ABI."""

import os
import subprocess
import sys
import unittest
from pathlib import Path

BUILD, ABI = Path(sys.argv[1]).resolve(), sys.argv[2]
ROOT = Path(__file__).resolve().parents[2]
FERRY = BUILD / "bin/ferry"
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
