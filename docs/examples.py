"""Run each page's examples as the site is built, and show what they print and draw.

A page's `python` blocks run as one script, and then its `console` blocks. A block that begins
`# name.py` is saved under that name instead. An error or a warning fails the build.
To try some pages alone, into build/examples/:

    python docs/examples.py docs/tutorial.md
"""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FENCE = re.compile(r"^```(python|console)\n(.*?)^```\n", re.S | re.M)
END_OF_BLOCK = "\f"


class ExampleError(Exception):
    pass


def end_block(name):
    """A page's script calls this after each block."""
    print(end=END_OF_BLOCK)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        for number in pyplot.get_fignums():
            pyplot.figure(number).savefig(f"{name}-{number}.png", dpi=110)
        pyplot.close("all")


def execute(command, folder):
    """What the command prints."""
    search = [str(Path(__file__).resolve().parent), *filter(None, [os.getenv("PYTHONPATH")])]
    environment = os.environ | {
        "MPLBACKEND": "Agg",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(search),
        "PYTHONUTF8": "1",
    }
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, encoding="utf-8", timeout=900
    )
    if done.returncode or "warning" in done.stderr.lower():
        raise ExampleError(f"an example of {folder.name}.md failed or warned:\n{done.stderr}")
    return done.stdout


def run_page(page, folder):
    """Each block's text and pictures, by the position in the page at which it ends."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    text = page.read_text(encoding="utf-8")
    script, scripted, commands = "", [], []
    for block in FENCE.finditer(text):
        language, code = block.groups()
        if language == "console":
            commands.append(block)
        elif named := re.match(r"# (\w+\.py)\n", code):
            (folder / named[1]).write_text(code, encoding="utf-8")
        else:
            # With these blank lines, a traceback gives the page's own line numbers.
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n"))
            script += f"{code}__import__('examples').end_block('{page.stem}-{block.end()}')\n"
            scripted.append(block.end())

    shown = {}
    if scripted:
        (folder / "example.py").write_text(script, encoding="utf-8")
        printed = execute([sys.executable, "example.py"], folder).split(END_OF_BLOCK)
        for end, output in zip(scripted, printed[:-1], strict=True):
            shown[end] = output, sorted(folder.glob(f"{page.stem}-{end}-*.png"))
    for block in commands:
        earlier = set(folder.glob("*.png"))
        output = execute(["sh", "-ec", block[2]], folder)
        shown[block.end()] = output, sorted(set(folder.glob("*.png")) - earlier)
    return shown


def illustrated(page, folder):
    """The page's Markdown, with what each block printed and drew under it."""
    text = page.read_text(encoding="utf-8")
    for end, (output, pictures) in sorted(run_page(page, folder).items(), reverse=True):
        added = ""
        if output.strip():
            added = f"\n```{{code-block}} text\n:class: printed\n\n{output.rstrip()}\n```\n"
        for picture in pictures:
            path = Path(os.path.relpath(picture, page.parent)).as_posix()
            added += f"\n![The figure that this example draws](<{path}>)\n"
        text = text[:end] + added + text[end:]
    return text


def setup(app):
    pages = {}

    def run_changed_pages(app, env, names):
        def run(name):
            page = Path(env.doc2path(name))
            if page.suffix == ".md":
                pages[name] = illustrated(page, Path(app.doctreedir, "examples", name))

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(run, names))

    def substitute(app, name, source):
        source[0] = pages.get(name, source[0])

    app.connect("env-before-read-docs", run_changed_pages)
    app.connect("source-read", substitute)


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:]):
        for output, pictures in run_page(page, Path("build/examples", page.stem)).values():
            print(output, *(f"{picture}\n" for picture in pictures), sep="", end="")
