"""Run each page's examples as the site is built, and show what they print and draw.

A page's `python` and `console` blocks run in order, in a process and a folder of its own. A block
that begins `# name.py` is saved under that name instead. An error or a warning fails the build.
To try some pages alone, with their pictures in build/examples/:

    python docs/examples.py docs/tutorial.md
"""

import contextlib
import io
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import matplotlib.pyplot as plt

FENCE = re.compile(r"^```(python|console)\n(.*?)^```\n", re.S | re.M)


def run_python(code, line, page, namespace):
    """What the block prints, and the pictures of its figures."""
    with (
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.redirect_stderr(io.StringIO()),  # notices, such as which engine runs
        warnings.catch_warnings(record=True) as warned,
    ):
        # With these blank lines, a traceback gives the page's own line numbers.
        exec(compile("\n" * line + code, page, "exec"), namespace)
        pictures = [Path(f"{page.stem}-{line}-{number}.png") for number in plt.get_fignums()]
        for number, picture in zip(plt.get_fignums(), pictures, strict=True):
            plt.figure(number).savefig(picture, dpi=110)
        plt.close("all")
    if warned:
        raise RuntimeError(f"the example at {page}:{line} warned: {warned[0].message}")
    return printed.getvalue(), pictures


def run_console(code, line, page):
    """What the commands print, and the pictures that they save."""
    earlier = set(Path().glob("*.png"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONUTF8": "1"}
    done = subprocess.run(
        ["sh", "-ec", code], env=environment, capture_output=True, encoding="utf-8"
    )
    if done.returncode or "warning" in done.stderr.lower():
        raise RuntimeError(f"the example at {page}:{line} failed or warned:\n{done.stderr}")
    return done.stdout, sorted(set(Path().glob("*.png")) - earlier)


def illustrated(page, folder):
    """The page's Markdown, with what each block printed and drew under it."""
    namespace = {"__name__": "__main__"}

    def with_results(block):
        language, code = block.groups()
        line = block.string.count("\n", 0, block.start(2))
        if named := re.match(r"# (\w+\.py)\n", code):
            Path(named[1]).write_text(code, encoding="utf-8")
            return block[0]
        if language == "python":
            printed, pictures = run_python(code, line, page, namespace)
        else:
            printed, pictures = run_console(code, line, page)
        shown = [block[0]]
        if printed.strip():
            shown.append(f"```{{code-block}} text\n:class: printed\n\n{printed.rstrip()}\n```\n")
        for picture in pictures:
            path = Path(os.path.relpath(picture, page.parent)).as_posix()
            shown.append(f"![The figure that this example draws](<{path}>)\n")
        return "\n".join(shown)

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    sys.path.insert(0, str(folder))
    plt.switch_backend("Agg")
    with contextlib.chdir(folder):
        return FENCE.sub(with_results, page.read_text(encoding="utf-8"))


def run_pages(pages, folder):
    """Each page's illustrated Markdown. The processes are forked, so that they import only once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["matplotlib.pyplot", "spikesim.plot", "spikesim.testing"])
    with ProcessPoolExecutor(mp_context=context, max_tasks_per_child=1) as pool:
        return list(pool.map(illustrated, pages, [folder / page.stem for page in pages]))


def setup(app):
    sources = {}

    def run_changed_pages(app, env, names):
        pages = [Path(env.doc2path(name)) for name in names]
        pages = [page for page in pages if FENCE.search(page.read_text(encoding="utf-8"))]
        texts = run_pages(pages, Path(app.doctreedir, "examples"))
        sources.update(zip(map(env.path2doc, pages), texts, strict=True))

    def substitute(app, name, source):
        source[0] = sources.get(name, source[0])

    app.connect("env-before-read-docs", run_changed_pages)
    app.connect("source-read", substitute)


if __name__ == "__main__":
    named_pages = [Path(name).resolve() for name in sys.argv[1:]]
    for text in run_pages(named_pages, Path("build/examples").resolve()):
        print(*re.findall(r"^```\{code-block\}.*?^```|^!\[.*?$", text, re.S | re.M), sep="\n")
