#!/usr/bin/env bash
# Installs the wheel (or the requirement given, such as git+file://...) in a new environment outside the
# checkout, and runs the pipeline and the operators from there. It takes several minutes, so CI runs it.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"$root/.venv/bin/python" -m build --wheel --no-isolation --outdir dist "$root" >/dev/null
"$root/.venv/bin/python" -m venv venv
venv/bin/pip install --quiet "$(grep '^torch==' "$root/requirements.txt")" "${1:-$(echo dist/*.whl)}"

listing() { find venv -type f -not -name '*.pyc' -printf '%p %T@\n' | sort; }
listing >before
export CONVLAB_CACHE=$scratch/cache
venv/bin/convlab init "my lab"
cd "my lab"
../venv/bin/convlab run --cores 2 --configfile config/smoke.yaml
../venv/bin/python - <<'PYTHON'
import csv

import convlab
import torch

assert "site-packages" in convlab.__file__
x, w = torch.randn(1, 1, 64, 64), torch.randn(1, 1, 5, 5)
torch.testing.assert_close(convlab.conv2d(x, w), torch.conv2d(x, w), atol=1e-4, rtol=0)
rows = list(csv.DictReader(open("results/smoke/summary.csv")))
assert not [row for row in rows if row["status"] in ("failed", "wrong")]
assert len({row["experiment"] for row in rows if row["status"] == "ok"}) == 6
PYTHON
# The tutorial and the docs' first study, as written there.
mkdir ../study
cd ../study
follow() { PATH=$scratch/venv/bin:$PATH python "$root/tests/follow.py" "$root/docs/$1" "${@:2}"; }
follow tutorial.md
[ -s paper.pdf ]
grep -q -- -ftrapv results/tutorial/report.md
follow studies.md "A first study"
[ "$(grep -c '^norms,.*,ok,' results/default/summary.csv)" = 12 ]
# The example paper, and its archive.
cd ..
venv/bin/convlab init paper --paper
(cd paper && ../venv/bin/snakemake --cores 2 && ../venv/bin/convlab pack results/paper)
[ "$(grep -c Overfull paper/build/pdflatex.log)" = 0 ]
tar xzf paper/paper-artifact.tar.gz
PATH=$scratch/venv/bin:$PATH sh paper-artifact/redraw.sh
listing | diff before -
echo "The installed package works, and wrote nothing into its environment."
