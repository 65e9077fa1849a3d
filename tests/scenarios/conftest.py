import runpy
import sys
import warnings

import matplotlib.pyplot as plt
import pytest
from support import ROOT

from spikesim import load

# Python shows all other warnings to whoever runs a script.
HIDDEN = DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning


@pytest.fixture
def scenario(tmp_path, monkeypatch, fresh_registry, optimised_xla):
    """Runs a script at its reduced size, and returns the results saved under these names.

    It runs in this process, which has imported and compiled much of what it needs.
    """

    def run(script, *names):
        monkeypatch.syspath_prepend(ROOT / "scenarios")
        monkeypatch.setattr(sys, "argv", [script, "--quick", "--out", str(tmp_path)])
        with warnings.catch_warnings(record=True) as warned, plt.rc_context():
            warnings.simplefilter("always")
            for hidden in HIDDEN:
                warnings.simplefilter("ignore", hidden)
            warnings.filterwarnings("always", category=DeprecationWarning, module="__main__")
            runpy.run_path(str(ROOT / f"scenarios/{script}.py"), run_name="__main__")
        assert not [str(warning) for warning in warned]
        assert (tmp_path / f"{script}.png").stat().st_size > 10_000
        results = [load(tmp_path / f"{name}.nc") for name in names or [script]]
        return results if names[1:] else results[0]

    yield run
    plt.close("all")
    sys.modules.pop("options", None)  # it reads the flags as it is imported
