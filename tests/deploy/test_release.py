import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]


def test_release_jobs_upload_distinct_file_names(tmp_path):
    job = yaml.safe_load((ROOT / ".github/workflows/release.yml").read_text())["jobs"]["build"]
    uploaded = []
    for arch in (entry["arch"] for entry in job["strategy"]["matrix"]["include"]):
        (dist := tmp_path / arch / "dist").mkdir(parents=True)
        for name in (f"emosense_1_{arch}.deb", "emosense-appliance_1_all.deb"):  # as `make deb` names them
            (dist / name).touch()
        for step in job["steps"]:
            if step.get("run", "").startswith("rm ") and step["if"] != f"matrix.arch != '{arch}'":
                subprocess.run(step["run"], shell=True, cwd=dist.parent, check=True)
        uploaded += [file.name for file in dist.iterdir()]
    assert len(uploaded) == len(set(uploaded)) == 3


def test_make_run_on_pi_installs_camera_libraries_and_uses_system_site_packages(tmp_path):
    (tmp_path / "Makefile").symlink_to(ROOT / "Makefile")
    for name in ("setup.cfg", "setup.py"):
        (tmp_path / name).touch()
    commands = subprocess.check_output(["make", "-n", "run", "ON_A_PI=yes"], cwd=tmp_path, text=True)
    steps = ["venv --system-site-packages", "python3-picamera2 python3-lgpio", "pip install", "emosense run"]
    assert sorted(steps, key=commands.index) == steps
