"""What the bisection found between a study's fastest and slowest build."""

from typing import Any

from convlab_lab.analysis import trust
from convlab_lab.analysis.run import Run, TimedGroup
from convlab_lab.diagnose.variants import FAST, SLOW, fixed_by
from convlab_lab.report.document import Parts, Table
from convlab_lab.report.evidence import differing_remarks


def _causes(bisection: dict[str, Any]) -> str:
    causes = (" together with ".join(change["change"] for change in cause) for cause in bisection["causes"])
    return ", and also ".join(causes)


def named_cause(run: Run, group: TimedGroup) -> str:
    """A sentence for the study's answer, if the search found a cause."""
    fast, ends = group.case(FAST), group.parameters
    causes = _causes(run.jobs[fast.job]["bisection"])
    if not causes or trust.doubt(group.case(SLOW).over(fast)):
        return ""
    return f"{ends['slow']} is slower than {ends['fast']} because of {causes}."


def cause(name: str, run: Run) -> Parts:
    for group in run.find(name, part="cause"):
        fast, slow, ends = group.case(FAST), group.case(SLOW), group.parameters
        job = run.jobs[fast.job]
        found = job["bisection"]
        where = f" at {ends['at']}" if len(run.find(name, part="cell")) > 1 else ""
        text = f"The builds that are furthest apart{where} are {ends['fast']} and {ends['slow']}"
        if reason := trust.doubt(slow.over(fast)):
            yield f"{text}, but the run is too noisy to explain that. {reason} {trust.measure_again(name)}"
            continue
        text += f". Timed again on their own, the second takes {slow.over(fast)} as long."
        causes = _causes(found)
        text += f" The cause is {causes}." if causes else " No single flag explains the difference."
        if fix := found["fix"]:
            change = f"append {' '.join(fix['append'])}" if "append" in fix else "; ".join(fix["edits"])
            gain = slow.over(group.case(fixed_by(fix)))
            if reason := trust.doubt(gain):
                text += f" The run is too noisy to advise a fix. {reason} {trust.measure_again(name)}"
            else:
                text += f" To make the slow build {gain} faster, {change}."
        yield text
        yield Table(
            f"{name}-remarks",
            "What the optimiser said about the loops that differ.",
            ["place", "source", "fast build", "slow build"],
            differing_remarks(job["builds"][FAST], job["builds"][SLOW]),
        )
