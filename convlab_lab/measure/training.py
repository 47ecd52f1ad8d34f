"""Runs a case on an instrumented build, so that it writes its profile: `python -m ... CASE BUILT LOG`."""

import base64
import pickle
import shutil
import sys
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from convlab_base.errors import UserError
from convlab_lab.declared import Declared
from convlab_lab.files import to_json
from convlab_lab.measure.model import Case
from convlab_lab.measure.observing import Observer, seen_in
from convlab_lab.measure.subject import Call, CaseFailed, CaseSkipped, Context
from convlab_lab.toolchain.flags import PGO
from convlab_lab.toolchain.spec import Training

CALLS = 3


def trained_on(workloads: list[Call], case: Case) -> Case:
    """The case, with a build that knows how to train, if it has to."""
    if not case.build or PGO not in case.build.flags:
        return case
    digest = Declared((workloads, case.setup), Path.cwd()).fingerprint
    packed = base64.b64encode(pickle.dumps((workloads, case.setup))).decode()
    return replace(case, build=replace(case.build, training=Training(digest, ("-m", __name__, packed))))


def main(packed: str, artifact: str, listing: str) -> None:
    """The profile depends on all that the workload reads, which `listing` gets."""
    observer = Observer(f"{listing}.log")
    observer.watch()
    workloads, setup = pickle.loads(base64.b64decode(packed))
    declined = []
    for make_data in workloads:
        try:
            context = Context(1, 0, artifact, None, sys.maxsize, False, {})  # it keeps the arrays alive
            context.scratch = mkdtemp(dir=Path(listing).parent, prefix=".convlab-")
            with chdir(Path.cwd()):  # a program's set-up moves into its scratch folder
                subject = setup(make_data(), context)
                for _ in range(CALLS):
                    subject.call()
        except CaseSkipped as reason:
            declined.append(reason)
        except (CaseFailed, UserError) as error:
            sys.exit(str(error))
    if len(declined) == len(workloads):
        sys.exit(str(declined[0]))
    for scratch in Path(listing).parent.glob(".convlab-*"):
        shutil.rmtree(scratch)
    observer.note_loaded()
    Path(listing).write_text(to_json([path for path, _ in seen_in(Path(f"{listing}.log"))]))


if __name__ == "__main__":
    main(*sys.argv[1:])
