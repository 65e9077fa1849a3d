"""`spikesim analyze`."""

import argparse
import json

from . import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model_flags(parser)
    flags.add_optimizer_flags(parser)
    add = parser.add_argument_group("report").add_argument
    add(
        "--init",
        action="append",
        metavar="PART",
        help="a start, such as fixed:m1=0.2; may be repeated "
        "(default: uniform and, with a spike, pca on 10d samples)",
    )
    add("--steps", type=flags.number, help="judge recovery within this many steps")
    add("--level", type=flags.number, default=0.9, help="the m1 that counts as recovered (0.9)")
    add("--json", action="store_true", help="print JSON, for scripts")


def execute(arguments: argparse.Namespace) -> None:
    from .._report import Question, analyze, as_text

    model, optimizer = flags.model_from(arguments), flags.optimizer_from(arguments)
    starts = arguments.init or ["uniform", *[f"pca:samples={10 * model.d}"] * (model.lam > 0)]
    batch = 1 if arguments.batch is None else arguments.batch
    question = Question(
        model, optimizer, optimizer.batch if optimizer else batch, arguments.steps, arguments.level
    )
    report = analyze(question, starts)
    print(json.dumps(report, indent=2, allow_nan=False) if arguments.json else as_text(report))
