"""Every use of a private name of torch's, so that a new release of torch needs checking only here."""

import contextlib
import functools
import operator
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _has_storage, _is_tracing, _len_torch_dispatch_stack
from torch._C._dynamo import eval_frame
from torch.autograd import forward_ad

Function = TypeVar("Function", bound=Callable[..., Any])

has_storage = _has_storage
current_autograd_node = torch._C._current_autograd_node
# Every convolution ends in this operator, and traced models name it.
CONVOLUTION = torch.ops.aten._convolution.default
set_onednn_enabled = torch._C._set_mkldnn_enabled


def select_conv_backend(*arguments: Any) -> Any:
    return torch._C._select_conv_backend(*arguments)  # type: ignore[attr-defined]


def packed_onednn_operators(transposed: bool) -> tuple[Any, Any]:
    """The operator that packs a convolution's weight, and the one that convolves with it."""
    operators = torch.ops.mkldnn
    if transposed:
        return operators._reorder_convolution_transpose_weight, operators._convolution_transpose_pointwise
    return operators._reorder_convolution_weight, operators._convolution_pointwise


def import_dynamo() -> None:
    import torch._dynamo  # noqa: F401


def hidden_from_dynamo(function: Function) -> Function:
    """Dynamo traces neither the function nor what it calls, when the dispatcher enters it from eager code.

    `torch.compiler.disable` would import Dynamo, which takes seconds.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def is_watched() -> bool:
    """Whether a tracer or a dispatch mode needs to see every operator."""
    return bool(_len_torch_dispatch_stack() or _is_tracing())


def is_transformed() -> bool:
    """Whether vmap or its kin, or forward-mode differentiation, is at work."""
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def pad_as_layer(layer: Any, input: Tensor) -> Tensor:
    """The input of a convolution layer whose padding is not zeros."""
    return torch.nn.functional.pad(input, layer._reversed_padding_repeated_twice, mode=layer.padding_mode)


def output_padding_of(layer: Any, input: Tensor, output_size: list[int] | None, dims: int) -> list[int]:
    """What gives a transposed layer's result the size that its caller asks for."""
    return layer._output_padding(
        input, output_size, layer.stride, layer.padding, layer.kernel_size, dims, layer.dilation
    )


def gives_contiguous(input: Tensor, weight: Tensor, window: Any) -> bool:
    """Whether the backend that torch picks for a convolution does. `window` is what follows the bias."""
    backend = select_conv_backend(input, weight, None, *window)
    return torch._C._conv_determine_backend_memory_format(input, weight, backend) == torch.contiguous_format


def unregister(library: torch.library.Library) -> None:
    """Takes a library's kernels out of the dispatcher now, and not when it is collected."""
    library._destroy()


# The tracers, for convlab.compile. They take seconds to import, so each function imports what it needs.

BATCH_NORM = torch.ops.aten._native_batch_norm_legit_no_training.default
UNSAFE_VIEW = torch.ops.aten._unsafe_view.default
CONTENTS_OF_A_MODULE = ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules")
version_of = operator.attrgetter("_version")
_nnpack_lock = threading.RLock()  # its switch is the whole process's
dict_version = torch._C._dynamo.guards.dict_version
tensors_of = operator.attrgetter("_parameters", "_buffers")
hooks_of = operator.attrgetter("_forward_hooks", "_forward_pre_hooks")
GLOBAL_HOOKS = (
    torch.nn.modules.module._global_forward_hooks,
    torch.nn.modules.module._global_forward_pre_hooks,
)


def storage_users(tensor: Tensor) -> Callable[[], int]:
    """Counts the references to the tensor's memory, for as long as the tensor lives."""
    return functools.partial(torch._C._storage_Use_Count, tensor.untyped_storage()._cdata)


def is_traced() -> bool:
    """Whether this thread is under one of torch's tracers or transforms, other than Dynamo."""
    return is_watched() or _are_functorch_transforms_active()


def is_operator(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload)


def writes_input(target: Any) -> bool:
    return is_operator(target) and target._schema.is_mutable


def arguments_of(node: Any) -> list[Any]:
    """Of a call of an operator: all of them in order, defaults included."""
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]


@contextlib.contextmanager
def freezing() -> Iterator[None]:
    """Under this, torch.compile takes weights as constants, for any number of models."""
    from torch._dynamo import config as dynamo
    from torch._inductor import config as inductor

    with inductor.patch(freezing=True), dynamo.patch(accumulated_recompile_limit=1 << 30):
        yield


def tracing_settings(constant_floats: bool) -> tuple[Any, Any]:
    """Two contexts. They are slow to make, but any thread may enter them, for itself alone."""
    from torch._dynamo import config as dynamo
    from torch.fx.experimental import _config as shapes

    return (
        dynamo.patch(
            specialize_float=constant_floats,
            skip_nnmodule_hook_guards=False,
            accumulated_recompile_limit=1 << 30,  # it counts all the models of a process together
            error_on_nested_fx_trace=False,  # the trace may be another thread's
        ),
        # Neither a square image nor a batch of one says anything about later calls.
        shapes.patch(use_duck_shape=False, backed_size_oblivious=True),  # type: ignore[attr-defined]
    )


@contextlib.contextmanager
def without_nnpack() -> Iterator[None]:
    """Torch asks whether a batch is large enough for NNPACK, which would limit a graph's batch sizes."""
    with _nnpack_lock, torch.backends.nnpack.flags(enabled=False):
        yield


def tracing_error() -> type[Exception]:
    from torch._dynamo.exc import TorchDynamoException

    return TorchDynamoException


def let_sizes_vary(tensor: Tensor) -> None:
    torch._dynamo.maybe_mark_dynamic(tensor, list(range(tensor.dim())))


def input_names(captured: torch.fx.GraphModule) -> list[str]:
    """The expression by which Dynamo reaches each input of its graph."""
    sources = [getattr(node, "_dynamo_source", None) for node in captured.graph.find_nodes(op="placeholder")]
    return [source.name if source else "" for source in sources]


def functional_graph(
    captured: torch.fx.GraphModule, inputs: list[Any], make: Callable[[Any], Callable[[list[Any]], Any]]
) -> Any:
    """Hands `make` the graph in ATen's operators, in which only the last nodes write, and only to inputs."""
    from torch._dynamo.backends.common import aot_autograd

    def compiler(module: torch.fx.GraphModule, _: list[Any]) -> Any:
        run = functools.partial(make(module))
        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    return aot_autograd(fw_compiler=compiler, keep_inference_input_mutations=True)(captured, inputs)


def position_in_captured_graph(placeholder: torch.fx.Node) -> int | None:
    from torch._functorch._aot_autograd.descriptors import PlainAOTInput

    description = placeholder.meta.get("desc")
    return description.idx if isinstance(description, PlainAOTInput) else None


def traced_size(size: Any) -> tuple[int | None, bool]:
    """Its value in the traced call, and whether it has that in every call."""
    return (size, True) if isinstance(size, int) else (size.node.hint, bool(size.node.expr.is_number))


def symbolic_inputs(module: torch.fx.GraphModule) -> list[Any]:
    return [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]


def place_of_size(value: Any, tensors: dict[int, Tensor]) -> tuple[str, int, int] | None:
    """The tensor and the dimension that have this symbolic size."""
    for position, tensor in tensors.items() if isinstance(value, torch.SymInt) else ():
        for axis, size in enumerate(tensor.shape):
            if (size.node.expr if isinstance(size, torch.SymInt) else size) == value.node.expr:
                return "size", position, axis
    return None


def conditions_on_sizes(tensors: dict[int, Any]) -> list[str]:
    """What a traced graph needs of these inputs, as Python expressions in `sizes[position][axis]`."""
    from torch._dynamo.source import LocalSource

    sizes = {
        f"sizes[{position}][{axis}]": size
        for position, tensor in tensors.items()
        for axis, size in enumerate(tensor.shape)
    }
    if not sizes:
        return []
    shapes = next(iter(tensors.values())).fake_mode.shape_env
    return shapes.produce_guards(
        list(sizes.values()),
        list(map(LocalSource, sizes)),
        source_ref=lambda source: source.local_name,
        ignore_static=False,
    )
