"""Install spikesim as a user would, outside the checkout, and run the README's examples.

With --oldest or --newest, run the tests instead: on the lowest versions that pyproject.toml allows,
or on the latest.
"""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def run(*command, **options):
    print("+", *command, flush=True)
    subprocess.run(command, check=True, **options)


def environment(folder, *requirements):
    venv.create(folder, with_pip=True)
    run(folder / "bin/python", "-m", "pip", "install", "--quiet", *requirements)
    return os.environ | {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def follow_manual(folder, url):
    """The README without the jax extra, and then with it, and the page that needs it."""
    options = {"env": environment(folder, url) | {"MPLBACKEND": "Agg"}, "cwd": folder}
    python = folder / "bin/python"
    for script, page in ("readme.py", "README.md"), ("own_model.py", "docs/jax.md"):
        # The extra does not bring Flax. The test suite runs that example.
        code = [block for block in blocks(page, "python") if "import flax" not in block]
        (folder / script).write_text("\n".join(code), "utf-8")
    run(python, "readme.py", **options)
    run("sh", "-ec", blocks("README.md", "console")[0], **options)
    run(python, "-m", "pip", "install", "--quiet", f"spikesim[jax] @ {url}")
    run(python, folder / "readme.py", **options | {"cwd": tempfile.mkdtemp(dir=folder)})
    run(python, "own_model.py", **options)


def check_wheel_and_git(work):
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", work, ROOT)
    (wheel,) = work.glob("*.whl")
    if "spikesim/py.typed" not in zipfile.ZipFile(wheel).namelist():
        sys.exit("the wheel does not ship its types")
    follow_manual(work / "wheel", wheel.as_uri())
    # With an extra, older pips want a host in the address.
    follow_manual(work / "git", ROOT.as_uri().replace("file://", "git+file://localhost"))


def lowest_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    bounds = project["dependencies"] + project["optional-dependencies"]["dask"]
    return [bound.replace(">=", "==") for bound in bounds]


def run_tests(work, *pins):
    env = environment(work / "env", "-e", f"{ROOT}[dev]", *pins) | {"NUMBA_CACHE_DIR": str(work)}
    options = ["-n", "2", "--dist", "worksteal", "-m", "not validation"]
    run(work / "env/bin/pytest", *options, env=env, cwd=ROOT)


with tempfile.TemporaryDirectory() as temporary:
    if "--oldest" in sys.argv:
        run_tests(Path(temporary), *lowest_versions())
    elif "--newest" in sys.argv:
        run_tests(Path(temporary))
    else:
        check_wheel_and_git(Path(temporary))
