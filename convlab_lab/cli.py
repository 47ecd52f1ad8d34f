"""The `convlab` command: argument parsing and printing. Each command imports only what it needs."""

import argparse
import json
import math
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from convlab_base.errors import UserError

if TYPE_CHECKING:
    from convlab_lab.analysis.compare import Changes
    from convlab_lab.analysis.run import Run
    from convlab_lab.config.schema import Config

BAD_INPUT = 2


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _config(arguments: argparse.Namespace) -> "Config":
    from convlab_lab.experiments import load_config

    overrides = {"budget": {"call_seconds": arguments.timeout}} if arguments.timeout else {}
    return load_config(
        arguments.configfile, overrides, local=False, warn=lambda text: _say(f"Warning: {text}")
    )


def _init(arguments: argparse.Namespace) -> int:
    from convlab_lab.pipeline.lab import copy_paper, create

    if arguments.paper:
        copy_paper(arguments.folder)
        print(f"Wrote the example paper. In {arguments.folder.resolve()}, run: snakemake --cores all")
        return 0
    create(arguments.folder)
    folder = arguments.folder.resolve()
    print(f"Wrote {folder / 'config'}. In {folder}, run: convlab run --cores all")
    return 0


def _build(arguments: argparse.Namespace) -> int:
    from convlab.ops.library import build_every_part

    print(*build_every_part(), sep="\n")
    return 0


def _report(arguments: argparse.Namespace) -> int:
    from convlab_lab.experiments import load_config, open_run
    from convlab_lab.report.settings import Settings
    from convlab_lab.report.write import write_report

    settings = Settings.of(load_config(arguments.configfile, local=False)) if arguments.configfile else None
    summary = write_report(open_run(arguments.run), arguments.run, settings)
    print(summary, f"Report: {arguments.run / 'report.html'}", sep="\n")
    return 0


def _pack(arguments: argparse.Namespace) -> int:
    from convlab_lab.pack.archive import pack

    print(
        f"Wrote {pack(arguments.run, arguments.out, _say)}. The README.md inside it has the steps for a "
        "reviewer."
    )
    return 0


def _changes(arguments: argparse.Namespace, runs: list["Run"]) -> "Changes":
    from convlab_lab.analysis.compare import compare
    from convlab_lab.experiments import load_config
    from convlab_lab.pipeline.against import against

    if arguments.against:
        files, percent = arguments.configfile, arguments.fail_if_slower or 0
        config = load_config(files, warn=lambda text: _say(f"Warning: {text}"))
        return against(arguments.against, config, files, arguments.runs, arguments.only, percent, _say)
    first, second = runs
    return compare(first, second, arguments.only)


def _compare(arguments: argparse.Namespace) -> int:
    """Stored runs' verdicts side by side, and then each later run's times against the first's."""
    from convlab_lab.analysis.replication import run_names
    from convlab_lab.experiments import open_run
    from convlab_lab.report.replication import write_replication

    if arguments.against:
        return _compare_times(arguments, [], arguments.out)
    folders = list(map(Path, arguments.runs))
    if len(folders) < 2 or arguments.configfile:
        raise UserError(
            "compare needs the folders of two or more runs, or --against REV. Targets and --configfile can "
            "be given only with --against."
        )
    if len(folders) > 2 and (arguments.json or arguments.strict or arguments.fail_if_slower is not None):
        raise UserError(
            "--fail-if-slower, --strict and --json compare one run with another, so name exactly two runs."
        )
    runs = dict(zip(run_names(folders), map(open_run, folders), strict=True))
    if (text := write_replication(runs, arguments.out)) and not arguments.json:
        print(text, end="\n\n")
    (first_name, first), *later = runs.items()
    if len(later) == 1:
        return _compare_times(arguments, [first, later[0][1]], arguments.out)
    for number, (name, run) in enumerate(later, 2):
        print(f"\nTimes in {first_name} (first) and {name} (second)\n")
        _compare_times(arguments, [first, run], arguments.out / f"run-{number}")
    return 0


def _compare_times(arguments: argparse.Namespace, runs: list["Run"], out: Path) -> int:
    from convlab_lab.analysis.decision import EXIT_NOTHING_COMPARED, decide
    from convlab_lab.files import to_json
    from convlab_lab.report.comparison import stored_runs_text, write_comparison
    from convlab_lab.report.decisions import decision_json, decision_markdown, decision_text
    from convlab_lab.report.written import remove, write_output

    try:
        changes = _changes(arguments, runs)
    except UserError:
        remove(out / "comparison.md")  # or a CI job would publish the last verdict as this one's
        raise
    decision = decide(changes, arguments.fail_if_slower, arguments.strict)
    write_comparison(changes, out)
    write_output(out / "comparison.md", decision_markdown(changes, decision))
    if arguments.json:
        print(to_json(decision_json(changes, decision)), end="")
    else:
        parts = [stored_runs_text(changes) if changes.drift else "", decision_text(changes, decision)]
        print(
            *filter(None, parts), f"Every case, the figure and the Markdown table are in {out}/.", sep="\n\n"
        )
    if decision.exit_status == EXIT_NOTHING_COMPARED:
        _say("convlab: no case was timed on both sides, so there is nothing to compare.")
    return decision.exit_status


def _blame(arguments: argparse.Namespace) -> int:
    from convlab_lab.diagnose.blame import blame
    from convlab_lab.diagnose.printing import blame_json, blame_text
    from convlab_lab.measure.programs import Run

    run = Run(
        arguments.args, stdin=arguments.stdin and arguments.stdin.absolute(), own_time=arguments.own_time
    )
    builds = arguments.fast, arguments.slow
    found = blame(arguments.sources, *builds, arguments.driver, _config(arguments), _say, run)
    print(json.dumps(blame_json(found), indent=1) if arguments.json else blame_text(found))
    return 0


def _why(arguments: argparse.Namespace) -> int:
    from convlab_lab.diagnose.why.figure import write_profile
    from convlab_lab.diagnose.why.investigation import why
    from convlab_lab.diagnose.why.printing import why_json, why_text

    found = why(arguments.target, arguments.top, _config(arguments), _say, arguments.train, arguments.skip)
    print(json.dumps(why_json(found), indent=1) if arguments.json else why_text(found), flush=True)
    try:
        write_profile(found, arguments.out)
        _say(f"The figure and every row of the profile are in {arguments.out}.")
    except OSError as error:
        _say(f"Warning: the figure was not written: {error}. Name another folder with --out.")
    return 0


def percentage(text: str) -> float:
    value = float(text.removesuffix("%"))
    if not 0 <= value < math.inf:
        raise ValueError(text)
    return value


def split_words(text: str) -> tuple[str, ...]:
    return tuple(shlex.split(text))


def pattern(text: str) -> str:
    from convlab_lab.config.types import check_time_pattern

    try:
        return check_time_pattern(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def positive_count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="convlab",
        description="Time code on a CPU, find out why it is slow, and turn the results into figures and a "
        "report.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    timing = argparse.ArgumentParser(add_help=False)
    timing.add_argument(
        "--timeout",
        type=positive_count,
        metavar="SECONDS",
        help="the time limit for one call of your code (default: 30)",
    )
    timing.add_argument(
        "--configfile",
        type=Path,
        action="append",
        default=[],
        metavar="F",
        help="a YAML file whose `timing` and `budget` sections override the defaults",
    )

    init = commands.add_parser("init", help="create a project folder with configs that you can edit and run")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.add_argument(
        "--paper", action="store_true", help="create an example paper, whose figures come from a run, instead"
    )
    init.set_defaults(command=_init)

    run = commands.add_parser(
        "run",
        help="build, time and report in the current folder",
        epilog="Every other option goes to Snakemake, and `snakemake --help` lists them.",
    )
    targets = (
        "what to make: an experiment, a study, `report`, or the path of a figure or table (default: all)"
    )
    run.add_argument("targets", nargs="*", metavar="TARGET", help=targets)
    run.add_argument("--cores", metavar="N", help="the number of CPUs to use, or `all`")
    run.add_argument(
        "--configfile", nargs="+", metavar="F", help="YAML files whose settings override the defaults"
    )
    run.add_argument(
        "--config", nargs="+", metavar="KEY=VALUE", help="override single settings, such as run=second-try"
    )
    run.add_argument(
        "--forcerun",
        nargs="+",
        metavar="RULE",
        help="run a rule again even if its results are current, such as measure_gather",
    )
    run.add_argument(
        "--profile",
        metavar="DIR",
        help="a folder with a Snakemake profile for a cluster, such as config/slurm",
    )
    run.add_argument("-n", action="store_true", help="list the jobs without running them")

    build = commands.add_parser(
        "build", help="compile all the operators into the cache now, such as when building a container image"
    )
    build.set_defaults(command=_build)

    report = commands.add_parser(
        "report", help="rebuild a run's summaries, figures and report from its stored samples"
    )
    report.add_argument("run", type=Path, metavar="RUN_DIR")
    report.add_argument(
        "--configfile",
        type=Path,
        action="append",
        default=[],
        metavar="F",
        help="a YAML file whose `figures` section says how to draw the figures",
    )
    report.set_defaults(command=_report)

    pack = commands.add_parser(
        "pack", help="write an archive with which a reviewer can redraw a run's figures or repeat the run"
    )
    pack.add_argument("run", type=Path, metavar="RUN_DIR")
    pack.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="the archive to write, ending in .tar.gz or .zip (default: RUN-artifact.tar.gz)",
    )
    pack.set_defaults(command=_pack)

    compare = commands.add_parser(
        "compare", help="compare stored runs, or compare your code with a git revision"
    )
    compare.add_argument(
        "runs",
        nargs="*",
        metavar="RUN",
        help="the folders of the runs to compare; with --against, the names of studies, kernels or "
        "experiments",
    )
    compare.add_argument(
        "--against",
        metavar="REV",
        help="time the working tree and this git revision in alternation, and compare them",
    )
    compare.add_argument(
        "--configfile",
        type=Path,
        action="extend",
        nargs="+",
        default=[],
        metavar="F",
        help="YAML files whose settings override the defaults (only with --against)",
    )
    compare.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="PATTERN",
        help="compare only the cases whose EXPERIMENT/GROUP/VARIANT contains this pattern",
    )
    compare.add_argument(
        "--strict",
        action="store_true",
        help="exit with status 3 if any case is undecided, even if its estimate is within the limit",
    )
    compare.add_argument("--json", action="store_true", help="print the result as one JSON object")
    compare.add_argument(
        "--fail-if-slower",
        type=percentage,
        metavar="PCT",
        help="exit with status 1 if a case has clearly slowed down by more than PCT percent, gives a wrong "
        "result or is gone. Exit with status 3 if a case is undecided and its estimate is over that limit",
    )
    compare.add_argument(
        "--out",
        type=Path,
        default=Path("comparison"),
        metavar="DIR",
        help="the folder for the table and the figure (default: comparison)",
    )
    compare.set_defaults(command=_compare)

    blame = commands.add_parser(
        "blame", parents=[timing], help="find the compiler flag that makes a build slow"
    )
    blame.add_argument("sources", type=Path, nargs="+", metavar="SOURCE")
    forms = (
        'the slow build: a compiler with its flags, lines from a build log, or "setuptools" or "jit" with '
        "any extra flags"
    )
    slow = blame.add_mutually_exclusive_group(required=True)
    slow.add_argument("--slow", metavar="CMD", help=forms)
    slow.add_argument(
        "--slow-log",
        dest="slow",
        type=Path,
        metavar="F",
        help="read the slow build from a verbose build log or a compile_commands.json",
    )
    fast = blame.add_mutually_exclusive_group()
    fast.add_argument(
        "--fast",
        metavar="CMD",
        help="the fast build, in the same form as --slow (default: the slow build with the usual "
        "optimisation flags)",
    )
    fast.add_argument(
        "--fast-log",
        dest="fast",
        type=Path,
        metavar="F",
        help="read the fast build from a log, as --slow-log does",
    )
    blame.add_argument(
        "--driver",
        type=Path,
        metavar="F",
        help="a Python file whose make_call(library) returns the call to time",
    )
    blame.add_argument("--args", type=split_words, default=(), help="the program's arguments, as one string")
    blame.add_argument(
        "--stdin", type=Path, metavar="F", help="a file to use as the program's standard input"
    )
    blame.add_argument(
        "--own-time",
        type=pattern,
        metavar="PATTERN",
        help="use the time that the program prints: a regular expression with parentheses around the seconds",
    )
    blame.add_argument("--json", action="store_true", help="print the result as one JSON object")
    blame.set_defaults(command=_blame)

    why = commands.add_parser(
        "why", parents=[timing], help="show where a model's time goes on this CPU, and what makes it faster"
    )
    why.add_argument(
        "target",
        metavar="MODULE:FUNCTION",
        help="a function that returns a model (or any other callable) and example inputs for it",
    )
    why.add_argument("--train", action="store_true", help="examine the forward and the backward pass")
    why.add_argument(
        "--top",
        type=positive_count,
        default=4,
        metavar="N",
        help="how many of the slowest convolutions to examine on their own (default: 4)",
    )
    why.add_argument(
        "--skip",
        action="append",
        default=[],
        metavar="REMEDY",
        help="do not try this remedy, such as compile, which takes the longest",
    )
    why.add_argument("--json", action="store_true", help="print the result as one JSON object")
    why.add_argument(
        "--out",
        type=Path,
        default=Path("diagnosis"),
        metavar="DIR",
        help="the folder for the figure and its table (default: diagnosis)",
    )
    why.set_defaults(command=_why)
    return parser


def _parsed(words: list[str]) -> argparse.Namespace:
    parser = _parser()
    if "--args" in words[:-1]:  # argparse would take a value that starts with a dash for an option
        at = words.index("--args")
        words = [*words[:at], f"--args={words[at + 1]}", *words[at + 2 :]]
    arguments, rest = parser.parse_known_args(words)
    # argparse fills a list of positional arguments only up to the first option.
    if rest and (not hasattr(arguments, "runs") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.runs += rest
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        if words[:1] == ["run"] and not {"-h", "--help"} & set(words):  # the rest is Snakemake's to parse
            from convlab_lab.pipeline.lab import run_workflow

            run_workflow(words[1:])
        arguments = _parsed(words)
        return int(arguments.command(arguments))
    except (UserError, OSError) as error:
        _say(f"convlab: {error}")
        return BAD_INPUT
    except KeyboardInterrupt:
        return 130
