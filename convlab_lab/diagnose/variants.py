"""The variants that a bisection times at its end."""

FAST, SLOW, APPENDED, REVERTED = "fast", "slow", "appended", "reverted"
LABELS = {
    FAST: "fast",
    SLOW: "slow",
    APPENDED: "slow + fix",
    REVERTED: "slow − culprits",
    "with-cause": "fast + cause {}",
}


def with_cause(index: int) -> str:
    return f"with-cause:{index + 1}"


def label(id: str) -> str:
    kind, _, detail = id.partition(":")
    return LABELS[kind].format(detail)


def fixed_by(fix: dict[str, object]) -> str:
    """The variant that a bisection's fix was timed as."""
    return APPENDED if "append" in fix else REVERTED
