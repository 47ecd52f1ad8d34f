"""Every use of a private name of torch's, so that a new release of torch needs checking only here."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType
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


# Inductor, for convlab.compile. It takes seconds to import, so each function imports what it needs.

ALLOCATOR = "empty_strided_cpu"  # its name in the code that Inductor generates


def freezing_settings() -> tuple[Any, Any]:
    """Two contexts, under which weights become constants and Dynamo guards on their identity.

    They are slow to make, but any thread may enter them, for itself alone. The limit that they lift is on one
    function's compilations for all the models of a process together.
    """
    from torch._dynamo import config as dynamo
    from torch._inductor import config as inductor

    return inductor.patch(freezing=True), dynamo.patch(accumulated_recompile_limit=1 << 30)


@contextlib.contextmanager
def freezing() -> Iterator[None]:
    """Under this, torch.compile takes weights as constants."""
    frozen, unlimited = freezing_settings()
    with frozen, unlimited:
        yield


@contextlib.contextmanager
def real_tensors() -> Iterator[None]:
    """Suspends the fake tensors and the tracing of a compilation."""
    from torch._dispatch.python import no_python_dispatcher
    from torch.utils._python_dispatch import _disable_current_modes

    with _disable_current_modes(), no_python_dispatcher(), torch.device("cpu"):
        yield


def decompositions() -> dict[Any, Any]:
    from torch._inductor.decomposition import select_decomp_table

    return select_decomp_table()


@contextlib.contextmanager
def without_weight_packing() -> Iterator[None]:
    """Under this, freezing does not turn convolutions and linear layers into oneDNN's.

    Inductor reads `cpp.weight_prepack` only when a process first freezes, so that setting would come too
    late, or else stay in force for everyone. Dynamo compiles one graph at a time, so no other sees this.
    """
    from torch._inductor.fx_passes import freezing_patterns

    freezing_patterns.lazy_init()
    rewrites, freezing_patterns.pass_patterns = freezing_patterns.pass_patterns, []
    try:
        yield
    finally:
        freezing_patterns.pass_patterns = rewrites


def compile_graph(
    graph: torch.fx.GraphModule,
    inputs: list[Any],
    decompositions: dict[Any, Any],
    settings: dict[str, Any],
    finish: Callable[..., Any] | None = None,
) -> Any:
    """Inductor's backend. `finish` gets the frozen graph, in place of Inductor's code generation."""
    from torch._inductor import compile_fx

    settings = settings | {"freezing_discard_parameters": False}
    return compile_fx.compile_fx(
        graph, inputs, finish or compile_fx.compile_fx_inner, settings, decompositions
    )


def pin_visible_layouts(frozen: torch.fx.GraphModule) -> None:
    """Results, and whatever `as_strided` reads, keep the strides that they have in eager torch."""
    from torch._inductor import freezing

    freezing.enforce_as_strided_input_layout(frozen)
    freezing.enforce_output_layout(frozen)


def decompose(frozen: torch.fx.GraphModule, inputs: list[Any], operators: Iterable[Any]) -> None:
    """Renews the shapes and strides of a changed graph, and takes these operators apart after all."""
    from torch._inductor import pattern_matcher
    from torch._inductor.compile_fx import fake_tensor_prop

    frozen.recompile()
    fake_tensor_prop(frozen, inputs, True)
    patterns = pattern_matcher.PatternMatcherPass()

    def trace_again(match: Any, *arguments: Any, **keywords: Any) -> None:
        node = match.output_node()

        def call(*tensors: Tensor) -> Tensor:
            values = dict(zip(node.all_input_nodes, tensors, strict=True))
            arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
            return node.target(*arguments, **keywords)

        match.replace_by_example(call, node.all_input_nodes)

    for operator in decompositions().keys() & operators:
        pattern = pattern_matcher.CallFunctionVarArgs(operator)
        pattern_matcher.register_graph_pattern(pattern, pass_dict=patterns)(trace_again)
    patterns.apply(frozen.graph)
    frozen.recompile()


def has_fixed_course(frozen: torch.fx.GraphModule) -> bool:
    """Whether it has neither control flow nor sizes that vary from call to call."""
    from torch.fx.experimental.symbolic_shapes import has_free_symbols

    values = [node.meta.get("val") for node in frozen.graph.nodes]
    sized = [value for value in values if isinstance(value, (Tensor, torch.SymInt))]
    branches = any(isinstance(node.target, torch._ops.HigherOrderOperator) for node in frozen.graph.nodes)
    return not branches and not has_free_symbols(sized)


def compile_frozen_graph(
    frozen: torch.fx.GraphModule, inputs: list[Any], keywords: dict[str, Any]
) -> Callable[[dict[str, Any]], Callable[[list[Any]], Any]]:
    """Generates the code, and returns what makes copies of it in which some global names are ours."""
    from torch._inductor.compile_fx import compile_fx_inner

    compiled: Any = compile_fx_inner(frozen, inputs, **keywords)
    if not isinstance(call := getattr(compiled, "current_callable", None), FunctionType):
        return lambda names: compiled  # the graph computes nothing
    return lambda names: FunctionType(call.__code__, call.__globals__ | names)


def lower_to_call_by_name(operator: Any) -> None:
    """Inductor will write `name(*operands, out=buffer)` for the operator, or `buffer = name(*operands)`."""
    from torch._inductor import ir, lowering

    def lower(operands: list[Any], layouts: list[int], shape: list[int], name: str, allocates: bool) -> Any:
        *read, written = (layouts[start : start + len(shape)] for start in range(0, len(layouts), len(shape)))
        for operand in operands:
            if isinstance(operand.data, ir.StorageBox):
                operand.realize()  # or each layer that reads it would get a copy of its own
        operands = [
            ir.ExternKernel.realize_input(ir.ExternKernel.require_exact_strides(operand, strides))
            for operand, strides in zip(operands, read, strict=True)
        ]
        layout = ir.FixedLayout(operands[0].get_device(), operands[0].get_dtype(), shape, written)
        kernel = ir.ExternKernelAlloc if allocates else ir.ExternKernelOut
        return ir.TensorBox.create(kernel(layout, operands, python_kernel_name=name))

    lowering.register_lowering(operator, type_promotion_kind=None)(lower)


def lower_to_concatenation(operator: Any) -> None:
    """Along the channels. A call whose buffer already has the result's strides gets its slice of it."""
    from torch._inductor import ir, lowering
    from torch._inductor.virtualized import V

    def lower(parts: list[Any]) -> Any:
        value = V.graph.current_node.meta["val"]
        layout = ir.FixedLayout(value.device, value.dtype, list(value.shape), list(value.stride()))
        kernel: Any = ir.ConcatKernel(name=None, layout=layout, inputs=[])
        whole, start, written = ir.StorageBox(kernel), 0, []
        for part in parts:
            end = start + part.get_size()[1]
            place: Any = ir.SliceView.create(whole, 1, start, end, clamp=False)
            call: Any = part.data.data if isinstance(part.data, ir.StorageBox) else None
            is_own_buffer = type(call) is ir.ExternKernelOut and type(call.layout) is ir.FixedLayout
            if is_own_buffer and list(call.get_stride()) == list(layout.stride):
                call.layout = ir.NonOwningLayout(place)
                written.append(call)
            else:
                written.append(ir.ConcatKernel.realize_into(part, place))
            start = end
        kernel.name = V.graph.register_buffer(kernel)
        kernel.inputs = ir.ConcatKernel.unwrap_storage(written)
        V.graph.register_operation(kernel)
        return ir.TensorBox(whole)

    lowering.register_lowering(operator, type_promotion_kind=None)(lower)


def packed_convolution(
    input_shape: Sequence[int],
    weight: Tensor,
    bias: Tensor | None,
    window: Any,
    transposed: bool,
    activation: tuple[str, list[float], str],
) -> Callable[[Tensor], Tensor]:
    """oneDNN's convolution of channels-last images or volumes, with its weights packed now."""
    onednn, (stride, padding, dilation, extra, groups) = torch.ops.mkldnn, window
    if transposed:
        settings: tuple[Any, ...] = (padding, extra, stride, dilation, groups)
        pack, run = onednn._reorder_convolution_transpose_weight, onednn._convolution_transpose_pointwise
    else:
        settings = (padding, stride, dilation, groups)
        pack, run = onednn._reorder_convolution_weight, onednn._convolution_pointwise
    packed = pack(weight, *settings, input_shape)
    return lambda input: run.default(input, packed, bias, *settings, *activation)
