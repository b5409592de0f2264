"""Make the records and reports in `reports/examples/`. It needs the cuda extra, but no GPU."""

import os
import shutil
import subprocess
import sys

from .harness import JAXMEM, ROOT

EXAMPLES = {
    "probe": (0, ["probe", "frozen-conv", "--host-memory", "3GiB"], []),
    "gpu-plan": (0, ["probe", "frozen-conv", "--device", "rtx3060", "--vary", "batch_size"], []),
    "guarded-crash": (3, ["run", "--host-memory", "800MiB"], ["--", "python", "leak.py"]),
}


def main():
    folder = ROOT / "reports" / "examples"
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    for name in sys.argv[1:] or EXAMPLES:
        status, words, command = EXAMPLES[name]
        shutil.rmtree(folder / name, ignore_errors=True)
        argv = [*JAXMEM, *words, "--out", name, *command]
        assert (
            subprocess.run(argv, cwd=folder, env={**os.environ, "PATH": path}).returncode == status
        )
        for report in ("report.html", "report.md"):
            subprocess.run(
                [*JAXMEM, "report", name, "--out", f"{name}/{report}"], cwd=folder, check=True
            )
        for log in (folder / name).glob("runs/*.log"):  # raw output, with this machine's paths
            log.unlink()


if __name__ == "__main__":
    main()
