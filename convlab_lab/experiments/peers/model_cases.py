"""Who races on a whole model, and the jobs for that."""

from collections.abc import Sequence
from dataclasses import replace

from convlab_lab.convolution.cases import TORCH
from convlab_lab.experiments.peers.variants import LAYOUTS, MNN, NCNN, ONNX, OPENVINO, if_installed, own
from convlab_lab.measure.model import Case, Group, Need, Sampling
from convlab_lab.measure.setting import Setting
from convlab_lab.measure.subject import Call
from convlab_lab.toolchain.own_builds import tuned_for

INFERENCE, TRAINING = "model", "model-training"  # each starts the ids of its groups
EAGER, INDUCTOR, COMPILED, OPTIMIZED, ENABLED = "eager", "inductor", "compiled", "optimized", "enabled"
PEERS = (EAGER, f"{EAGER}-last", INDUCTOR, ONNX, OPENVINO, MNN, NCNN)
_IN_LAYOUTS = {EAGER: TORCH, OPTIMIZED: "convlab.optimize", ENABLED: "convlab.enable"}
LABELS = {
    INFERENCE: "model {}",
    TRAINING: "model {}, training",
    INDUCTOR: "torch.compile, frozen",
    COMPILED: "convlab.compile",
    **_IN_LAYOUTS,
    **{f"{id}-last": f"{label}, channels-last" for id, label in _IN_LAYOUTS.items()},
}
SAMPLES = 3  # a round, for every case alike


def _eager(function: str, ways: Sequence[str], training: bool) -> list[Case]:
    return [
        Case(
            way + suffix,
            own(f"model_subjects:{function}", way=way, layout=layout),
            build=None if way == EAGER else tuned_for("float32", training),
        )
        for way in ways
        for layout, suffix in LAYOUTS.items()
    ]


def _group(kind: str, name: str, data: Call, cases: list[Case], counts: Sequence[int]) -> Group:
    # A model's time is near the harness's limit for rewarming, which would favour the cases below it.
    sampling = Sampling(SAMPLES, warming="always" if kind == INFERENCE else "if short")
    entered = tuple(
        replace(case, threads=threads, need=Need.VERDICT, sampling=sampling)
        for threads in counts
        for case in cases
    )
    return Group(
        "peers", f"{kind}:{name}", EAGER, data, entered, kind == INFERENCE, parameters={"model": name}
    )


def inference_group(setting: Setting, name: str, threads: int) -> Group:
    cases = [
        *_eager("inference", (EAGER, OPTIMIZED, ENABLED), training=False),
        Case(INDUCTOR, own("model_subjects:compiled", way=INDUCTOR)),
        Case(COMPILED, own("model_subjects:compiled", way=COMPILED), build=tuned_for("float32")),
        if_installed(Case(ONNX, own("onnx_conv:whole_model")), setting.host),
        if_installed(Case(OPENVINO, own("openvino_conv:whole_model")), setting.host),
        if_installed(Case(MNN, own("mnn_conv:whole_model")), setting.host),
        if_installed(Case(NCNN, own("ncnn_conv:whole_model")), setting.host, "pnnx"),
    ]
    data = own("model_data:for_inference", name=name, seed=setting.config.seed, threads=threads)
    return _group(INFERENCE, name, data, cases, [threads])


def training_group(setting: Setting, name: str, counts: Sequence[int]) -> Group:
    data = own("model_data:for_training", name=name, seed=setting.config.seed)
    return _group(TRAINING, name, data, _eager("training", (EAGER, ENABLED), training=True), counts)


def jobs(names: Sequence[str], counts: Sequence[int], setting: Setting) -> dict[str, list[Group]]:
    """A job holds one model at one thread count, so that it compiles once however many looks it takes."""
    found = {
        f"peers-model_{name}_{threads}": [inference_group(setting, name, threads)]
        for name in names
        for threads in counts
    }
    return found | {"peers-model_training": [training_group(setting, name, counts) for name in names]}


def with_kernels(group: Group) -> Group:
    """Tells the process that compiles a model where the run has built the operators."""
    built = next((case.artifact for case in group.cases if case.id == COMPILED), None)
    if not built:
        return group
    return replace(group, data=Call(group.data.function, {**group.data.arguments, "kernels": built}))
