"""Runs a case on an instrumented build, so that it writes its profile: `python -m ... CASE BUILT_FILE`."""

import base64
import pickle
import sys
from dataclasses import replace

from convlab_base.errors import UserError
from convlab_lab.files import content_fingerprint, fingerprint
from convlab_lab.imports import own_code
from convlab_lab.measure.model import Case
from convlab_lab.measure.subject import Call, CaseFailed, CaseSkipped, Context
from convlab_lab.toolchain.flags import PGO
from convlab_lab.toolchain.spec import Training

CALLS = 3


def trained_on(workloads: list[Call], case: Case) -> Case:
    """The case, with a build that knows how to train, if it has to."""
    if not case.build or PGO not in case.build.flags:
        return case
    code = own_code(__name__, *case.setup.modules, *workloads[0].modules).fingerprint
    digest = fingerprint(workloads, case.setup, content_fingerprint(case.sources), code)
    packed = base64.b64encode(pickle.dumps((workloads, case.setup))).decode()
    return replace(case, build=replace(case.build, training=Training(digest, ("-m", __name__, packed))))


def main(packed: str, artifact: str) -> None:
    workloads, setup = pickle.loads(base64.b64decode(packed))
    declined = []
    for make_data in workloads:
        try:
            context = Context(1, 0, artifact, None, sys.maxsize, False, {})  # it keeps the arrays alive
            subject = setup(make_data(), context)
            for _ in range(CALLS):
                subject.call()
        except CaseSkipped as reason:
            declined.append(reason)
        except (CaseFailed, UserError) as error:
            sys.exit(str(error))
    if len(declined) == len(workloads):
        sys.exit(str(declined[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
