#!/usr/bin/env bash
# Tests the other ends of the declared ranges, in one new environment: the newest torch, and the lowest
# Snakemake and SLURM plugin. It takes several minutes and 6 GB, so CI runs it.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export CONVLAB_CACHE=$scratch/cache

lowest() { sed -nE "s/.*\"$1(\[\w+\])?>=([0-9.]+),.*/$1==\2/p" "$root/pyproject.toml"; }
install() { venv/bin/pip install --quiet --no-compile --only-binary torch "$@"; }
torch_version() { venv/bin/python -c 'from importlib.metadata import version; print(version("torch"))'; }

"$root/.venv/bin/python" -m venv venv
mapfile -t testing < <(grep -E '^(pytest|pytest-xdist|hypothesis)==' "$root/requirements.txt")
install 'torch==2.14.*'
before=$(torch_version)
install "$(lowest snakemake)" "$(lowest snakemake-executor-plugin-slurm)" --editable "${root}[slurm]" \
  "${testing[@]}"
if [ "$(torch_version)" != "$before" ]; then
  echo "Installing convlab replaced torch $before with $(torch_version)." >&2
  exit 1
fi

smoke=(venv/bin/convlab run --cores 2 --configfile "$root/config/smoke.yaml")
"${smoke[@]}"
"${smoke[@]}" --report workflow.html
venv/bin/python - <<'PYTHON'
import csv

rows = list(csv.DictReader(open("results/smoke/summary.csv")))
assert not [row for row in rows if row["status"] in ("failed", "wrong")]
assert len({row["experiment"] for row in rows if row["status"] == "ok"}) == 6
PYTHON

# The operators' tests that lean most on torch's own interfaces, and one run through SLURM.
cd "$root"
"$scratch/venv/bin/python" -m pytest --quiet -n 2 -p no:cacheprovider \
  tests/test_slurm.py::test_with_fewer_cores_than_the_node_has_only_those_are_timed \
  tests/ops/test_{compile,conv_drop_in,enable,gather,optimize,saved_models}.py
echo "convlab works with torch $before, $(lowest snakemake) and $(lowest snakemake-executor-plugin-slurm)."
