"""What an experiment plans for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from convlab_lab.config.schema import Config
from convlab_lab.machine.host import Host


@dataclass(frozen=True)
class Setting:
    config: Config
    host: Host
    cores: int  # what "all" threads means
    relocate: Callable[[Path], Path] = Path  # to the same place in the revision that is being planned

    def thread_counts(self, counts: Iterable[int | str]) -> list[int]:
        words = {"all": self.cores, "half": max(1, self.cores // 2)}
        return sorted({words[count] if isinstance(count, str) else count for count in counts})
