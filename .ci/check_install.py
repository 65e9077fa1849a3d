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


def run_example(*command, **options):
    print("+", *command, flush=True)
    done = subprocess.run(command, stderr=subprocess.PIPE, encoding="utf-8", **options)
    if done.returncode or "warning" in done.stderr.lower():
        sys.exit(f"the example failed or warned:\n{done.stderr}")


def install(python, *requirements):
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", *requirements)


def environment(folder):
    venv.create(folder, with_pip=True)
    return os.environ | {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def check_wheel_and_git(work):
    """In one environment: the wheel without the jax extra, and then the git URL with it."""
    python, env = work / "env/bin/python", environment(work / "env") | {"MPLBACKEND": "Agg"}
    run(python, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", work, ROOT)
    (wheel,) = work.glob("*.whl")
    if "spikesim/py.typed" not in zipfile.ZipFile(wheel).namelist():
        sys.exit("the wheel does not ship its types")
    (work / "readme.py").write_text("\n".join(blocks("README.md", "python")), "utf-8")
    (work / "own_model.py").write_text(blocks("docs/jax.md", "python")[0], "utf-8")
    install(python, wheel)
    run_example(python, "readme.py", env=env, cwd=work)
    run_example("sh", "-ec", blocks("README.md", "console")[0], env=env, cwd=work)

    # With an extra, older pips want a host in the address.
    url = ROOT.as_uri().replace("file://", "git+file://localhost")
    run(python, "-m", "pip", "uninstall", "--quiet", "--yes", "spikesim")
    install(python, f"spikesim[jax] @ {url}")
    for script in "readme.py", "own_model.py":
        run_example(python, work / script, env=env, cwd=tempfile.mkdtemp(dir=work))


def lowest_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    bounds = project["dependencies"] + project["optional-dependencies"]["dask"]
    return [bound.replace(">=", "==") for bound in bounds]


def run_tests(work, *pins):
    env = environment(work / "env") | {"NUMBA_CACHE_DIR": str(work)}
    install(work / "env/bin/python", "-e", f"{ROOT}[dev]", *pins)
    options = ["-n", "2", "--dist", "worksteal", "-m", "not validation"]
    run(work / "env/bin/pytest", *options, env=env, cwd=ROOT)


with tempfile.TemporaryDirectory() as temporary:
    if "--oldest" in sys.argv:
        run_tests(Path(temporary), *lowest_versions())
    elif "--newest" in sys.argv:
        run_tests(Path(temporary))
    else:
        check_wheel_and_git(Path(temporary))
