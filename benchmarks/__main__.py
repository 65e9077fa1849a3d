"""python -m benchmarks [name ...]"""

import importlib
import os
import platform
import sys
from importlib.metadata import version

# Before NumPy loads: the baselines get one core, like spikesim's side.
os.environ |= dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], "1")
NAMES = ["engines", "networks", "structure", "plugins", "kernel", "pca", "startup", "memory"]
NAMES += ["growth", "storage", "theory", "sweep", "diffusion", "complexity", "jax_engine", "lazy"]
NAMES += ["observers", "floor"]

if __name__ == "__main__":
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "xarray"))
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}",
        libraries,
        sep=", ",
    )
    names, sys.argv[1:] = sys.argv[1:] or NAMES, []
    if unknown := set(names) - set(NAMES):
        sys.exit(f"there is no benchmark {min(unknown)!r}: choose from {', '.join(NAMES)}")
    for name in names:
        print(f"\n== {name}", flush=True)
        importlib.import_module(f"benchmarks.{name}").main()
