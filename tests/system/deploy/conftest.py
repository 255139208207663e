import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Attach the end of the service's journal and of QEMU's console log to a failure report."""
    report = yield
    if report.failed and shutil.which("journalctl"):
        journal = subprocess.run(
            ["journalctl", "-n60", "-ocat", "-uemosense"], capture_output=True, text=True
        )
        report.sections.append(("journal", journal.stdout))
        for console in Path("/card").glob("console.log"):
            report.sections.append(("console", console.read_text(errors="replace")[-6000:]))
    return report
