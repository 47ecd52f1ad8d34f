"""`convlab why`. Which change helps depends on the CPU, so the advice itself is tested on given numbers."""

import pytest
from support import QUICK, ROOT, write_config

from convlab.cli import main
from convlab.diagnose.why.investigation import Diagnosis, Finding, Trial, why
from convlab.diagnose.why.printing import why_text
from convlab.experiments import load_config
from convlab.stats import Interval

EXAMPLES = ROOT / "examples/slow_layers.py"


@pytest.mark.parametrize(
    ("function", "tried"),
    [
        ("decayed_weights", {"flush subnormals", "channels-last", "convlab"}),
        ("half_pointwise", {"float32", "channels-last"}),
    ],
)
def test_the_changes_that_could_matter_are_tried_and_checked(function, tried):
    diagnosis = why(f"{EXAMPLES}:{function}", 1, load_config([], QUICK, local=False), print)
    [layer] = diagnosis.layers
    assert {trial.change for trial in layer.trials if trial.seconds} >= tried
    assert all(trial.gain.low > 1.1 for trial in layer.helped)
    assert "FMA peak" in why_text(diagnosis)
    if function == "decayed_weights":
        assert "float32" not in {trial.change for trial in layer.trials}
        assert layer.facts["subnormal_weights"] == pytest.approx(14 / 16, abs=0.01)


@pytest.mark.parametrize("confirmed", [True, False])
def test_advice_is_given_only_once_the_whole_model_confirms_it(confirmed):
    facts = {
        "name": "stem",
        "seconds": 1,
        "input": [1],
        "weight": [1],
        "flops": 1,
        "dtype": "float16",
        "layout": "contiguous",
    }
    facts |= {"backend": "Slow2d", "subnormal_weights": 0, "subnormal_inputs": 0}
    trial = Trial("float32", 0.1, Interval(10, 9, 11), "")
    layer, model = Finding(facts, 1, [trial], [trial]), Finding({}, 1, [trial], [trial] * confirmed)
    text = why_text(Diagnosis(1, None, [facts], [layer], model))
    assert "float16 takes a slow path (Slow2d)" in text
    assert ("model.float()" in text) == confirmed


def test_a_function_that_raises(tmp_path, capfd):
    (tmp_path / "net.py").write_text("def make():\n    raise KeyError('weights')\n")
    assert main(["why", f"{tmp_path}/net.py:make", "--configfile", str(write_config(tmp_path, QUICK))]) == 2
    message = capfd.readouterr().err
    assert "KeyError: 'weights'" in message
    assert "Traceback" not in message
