"""A config and a machine to jobs and builds, each named by a fingerprint of all that it depends on.

Snakemake cannot see imported modules, headers, compilers or the CPU, and forgets parameters along with
.snakemake/. A fingerprint in the output's name makes it rerun exactly what is out of date regardless.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import quote

from convlab import store
from convlab.config.schema import Config
from convlab.convolution.cases import COMPILER, PROBES, TUNED, Setting
from convlab.experiments import ON_REQUEST, PUZZLES, jobs_of
from convlab.experiments.flags.cases import CAUSE_JOB
from convlab.experiments.flags.matrix import enabled
from convlab.files import content_fingerprint, fingerprint, slug
from convlab.machine.host import Host
from convlab.measure.model import Group, modules_of
from convlab.paths import PACKAGE
from convlab.toolchain.spec import Build, build_fingerprint

WITHOUT_TORCH = ("conv_data", "native", "probes")
OPTIONAL_PACKAGES = {"opencv_conv": "opencv-python-headless", "onnx_conv": "onnxruntime"}


@dataclass(frozen=True)
class Job:
    name: str
    experiment: str
    groups: list[Group]
    builds: dict[Build, Path]  # each build's record
    fingerprint: str


@cache
def code_fingerprint(*folders: str) -> str:
    files = (path for folder in folders for path in sorted((PACKAGE / folder).rglob("*")))
    return content_fingerprint(path for path in files if path.is_file() and path.suffix != ".pyc")


def run_folder(config: Config) -> Path:
    # Snakemake would take braces for a wildcard, and angle brackets for a path variable.
    return Path("results") / "".join(quote(c) if c in "{}<>" else c for c in config.run)


def compilers_of(config: Config) -> list[str]:
    named = [kernel.compiler for kernel in enabled(config.kernels).values() if kernel.compiler]
    return sorted({COMPILER, *named, *(enabled(config.flags.compilers).values() if config.flags else ())})


class Plan:
    def __init__(self, config: Config, host: Host, cores: int | None) -> None:
        threads = config.timing.threads or min(cores or host.usable_cores, host.usable_cores)
        self.setting = Setting(config, host, threads)
        self.run = run_folder(config)
        self.builds: dict[str, Build] = {}

    @cached_property
    def jobs(self) -> dict[str, Job]:
        return {
            name: self._job(name, experiment, groups)
            for experiment in ("limits", *PUZZLES, *ON_REQUEST)
            for name, groups in jobs_of(experiment, self.setting).items()
        }

    def build(self, folder: str) -> Build:
        assert self.jobs  # planning them registers the builds
        return self.builds[folder]

    def stamps(self, *experiments: str) -> list[Path]:
        """The files that stand for these experiments' jobs being done and up to date.

        The record itself is no rule's output, since Snakemake deletes outputs before it reruns a job.
        """
        stored, stamps = store.stored_jobs(self.run), []
        for job in self.jobs.values():
            if job.experiment in ("limits", *experiments):
                stamps.append(self.run / "stamps" / f"{job.name}.{job.fingerprint}")
                if stored.get(job.name, {}).get("fingerprint") != job.fingerprint:
                    stamps[-1].unlink(missing_ok=True)
        return stamps

    def _record_of(self, build: Build) -> Path:
        folder = f"{slug(build.name)}-{build_fingerprint(build, self.setting.host)}"
        self.builds[folder] = build
        return self.run / "builds" / folder / "build.json"

    def _job(self, name: str, experiment: str, groups: list[Group]) -> Job:
        config, host = self.setting.config, self.setting.host
        subjects = [module.rpartition(".")[2] for module in modules_of(groups)]
        needed = dict.fromkeys(case.build for group in groups for case in group.cases if case.build)
        builds = {build: self._record_of(build) for build in [*needed, *[PROBES] * ("native" in subjects)]}
        code = [
            "measure",
            "convolution",
            *["ops"] * (TUNED in builds),
            *["diagnose"] * (name == CAUSE_JOB),
        ]
        packages = [
            "python",
            "numpy",
            "scipy",
            *(OPTIONAL_PACKAGES[s] for s in subjects if s in OPTIONAL_PACKAGES),
        ]
        packages += ["torch"] * any(subject not in WITHOUT_TORCH for subject in subjects)
        digest = fingerprint(
            groups,
            [record.parent.name for record in builds.values()],
            (config.seed, config.timing.model_dump(exclude={"threads"}), config.budget),
            (host.cpu_id, [host.versions[package] for package in packages]),
            code_fingerprint(*code),
        )
        return Job(name, experiment, groups, builds, digest)
