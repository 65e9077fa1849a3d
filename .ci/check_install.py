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
    run(folder / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile", *requirements)
    return os.environ | {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def check_wheel_and_git(work):
    """In one environment: the wheel without the jax extra, and then the git URL with it."""
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", work, ROOT)
    (wheel,) = work.glob("*.whl")
    if "spikesim/py.typed" not in zipfile.ZipFile(wheel).namelist():
        sys.exit("the wheel does not ship its types")
    for script, page in ("readme.py", "README.md"), ("own_model.py", "docs/jax.md"):
        # The extra does not bring Flax. The test suite runs that example.
        code = [block for block in blocks(page, "python") if "import flax" not in block]
        (work / script).write_text("\n".join(code), "utf-8")
    python, env = work / "env/bin/python", environment(work / "env", wheel) | {"MPLBACKEND": "Agg"}
    run(python, "readme.py", env=env, cwd=work)
    run("sh", "-ec", blocks("README.md", "console")[0], env=env, cwd=work)

    # With an extra, older pips want a host in the address.
    url = ROOT.as_uri().replace("file://", "git+file://localhost")
    run(python, "-m", "pip", "uninstall", "--quiet", "--yes", "spikesim")
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", f"spikesim[jax] @ {url}")
    for script in "readme.py", "own_model.py":
        run(python, work / script, env=env, cwd=tempfile.mkdtemp(dir=work))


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
