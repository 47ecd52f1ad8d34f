"""What an experiment plans for."""

from collections.abc import Iterable
from dataclasses import dataclass

from convlab_lab.config.schema import Config
from convlab_lab.machine.host import Host


@dataclass(frozen=True)
class Setting:
    config: Config
    host: Host
    cores: int  # what "all" threads means

    def thread_counts(self, counts: Iterable[int | str]) -> list[int]:
        words = {"all": self.cores, "half": max(1, self.cores // 2)}
        return sorted({words[count] if isinstance(count, str) else count for count in counts})
