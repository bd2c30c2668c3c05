import subprocess
import sys

from tests.support.recordings import ROOT


def test_random_kills_cause_no_data_loss_or_duplicate_effects():
    """One kill during lab creation, and one in each workload kind."""
    command = [sys.executable, "-m", "tests.durability.kills", "5"]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.stdout.startswith("5 kills passed"), process.stderr
