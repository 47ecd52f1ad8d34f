"""gather_rows is `table[ids]`, whatever the tensors."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from convlab import gather_rows

DTYPES = [
    torch.bool,
    torch.uint8,
    torch.bfloat16,
    torch.int32,
    torch.float32,
    torch.float64,
    torch.complex128,
]
VIEWS = {
    "contiguous": lambda table: table,
    "every other row": lambda table: table.repeat_interleave(2, 0)[::2],
    "scattered rows": lambda table: torch.stack([table, table], -1)[..., 0],
    "one row repeated": lambda table: table[:1].expand(table.shape),
    "conjugated": lambda table: table.conj(),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def table():
    return torch.randn(50, 33)


@pytest.fixture
def ids():
    """Enough of them that the call is not handed to torch."""
    return torch.randint(-50, 50, (4000,))


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    dtype=st.sampled_from(DTYPES),
    id_dtype=st.sampled_from([torch.int32, torch.int64]),
    row_shape=st.sampled_from([(), (0,), (1,), (3,), (16,), (100,), (5, 7)]),
    id_shape=st.sampled_from([(), (0,), (1,), (2, 0), (9000,), (30, 40)]),
    view=st.sampled_from(list(VIEWS)),
    use_out=st.booleans(),
)
def test_matches_indexing(dtype, id_dtype, row_shape, id_shape, view, use_out):
    values = torch.randn(37, *row_shape, dtype=dtype if dtype.is_complex else None)
    table = VIEWS[view]((values * 20).to(dtype))
    ids = torch.randint(-37, 37, (*id_shape, 2), dtype=id_dtype)[..., 0]
    expected = table[ids]
    out = torch.zeros(expected.shape, dtype=dtype) if use_out else None
    result = gather_rows(table, ids, out=out)
    assert out is None or result is out
    torch.testing.assert_close(result, expected, rtol=0, atol=0)


def test_a_large_result_is_recycled_only_once_nothing_uses_it(table):
    first, second = torch.randint(50, (2, 100_000))
    survivor = gather_rows(table, first)[5:].numpy()
    result = gather_rows(table, second)
    assert torch.equal(torch.from_numpy(survivor), table[first][5:])
    assert torch.equal(result, table[second])

    address = result.data_ptr()
    del result
    result = gather_rows(table, first[:90_000])
    assert result.data_ptr() == address
    assert torch.equal(result, table[first[:90_000]])


def test_a_large_result_is_an_ordinary_tensor(table):
    ids = torch.randint(50, (100_000,))
    result = gather_rows(table.requires_grad_(), ids)
    result.mul_(2).sum().backward()
    assert torch.equal(table.grad[:, 0], 2.0 * ids.bincount())
    assert result.untyped_storage().nbytes() == result.nbytes
    assert torch.equal(result.detach().share_memory_(), 2 * table[ids])


@pytest.mark.parametrize("bad", [50, -51, 2**40, -(2**63)])
@pytest.mark.parametrize("count", [1, 100_000])
@pytest.mark.parametrize("view", ["contiguous", "scattered rows"])
def test_an_id_out_of_range_raises_before_anything_is_written(table, bad, count, view):
    table, ids, out = VIEWS[view](table), torch.randint(50, (count,)), torch.zeros(count, 33)
    ids[-1] = bad
    with pytest.raises(IndexError, match=str(bad)):
        gather_rows(table, ids, out=out)
    assert not out.any()
    with pytest.raises(IndexError):
        gather_rows(table, ids)


def test_an_empty_table_has_no_valid_id():
    assert gather_rows(torch.empty(0, 4), torch.empty(0, dtype=torch.int64)).shape == (0, 4)
    with pytest.raises(IndexError):
        gather_rows(torch.empty(0, 4), torch.tensor([0]))


def test_bad_arguments_are_refused(table, ids):
    for wrong_ids in (ids.float(), ids.bool()):
        with pytest.raises(IndexError, match="int32 or int64"):
            gather_rows(table, wrong_ids)
    with pytest.raises(IndexError, match="no rows"):
        gather_rows(torch.tensor(1.0), ids)
    with pytest.raises(TypeError, match="tensors"):
        gather_rows(table, [1, 2])
    for out in (torch.empty(4000, 32), torch.empty(4000, 33, dtype=torch.float64)):
        with pytest.raises(RuntimeError, match="out must be"):
            gather_rows(table, ids, out=out)
    with pytest.raises(RuntimeError, match="gradients"):
        gather_rows(table.requires_grad_(), ids, out=torch.empty(4000, 33))


def test_out_may_be_strided(table, ids):
    assert torch.equal(gather_rows(table, ids, out=torch.empty(33, 4000).T), table[ids])


def test_out_may_be_the_table(table):
    order = torch.randperm(50)
    expected = table[order]
    assert torch.equal(gather_rows(table, order, out=table), expected)


def test_autograd_notices_a_write_to_out(table, ids):
    out = torch.zeros(4000, 33)
    loss = (out * torch.ones(1, requires_grad=True)).sum()
    gather_rows(table, ids, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_first_and_second_gradients():
    arguments = torch.randn(5, 3, dtype=torch.float64, requires_grad=True), torch.tensor([[0, -1], [4, 0]])
    assert torch.autograd.gradcheck(torch.ops.convlab.gather_rows, arguments)
    assert torch.autograd.gradgradcheck(torch.ops.convlab.gather_rows, arguments)


def test_function_transforms(table, ids):
    tangent = torch.randn_like(table)
    assert torch.equal(torch.func.jvp(lambda t: gather_rows(t, ids), (table,), (tangent,))[1], tangent[ids])
    batched = ids.view(2, -1)
    assert torch.equal(torch.vmap(lambda i: gather_rows(table, i))(batched), table[batched])


def test_other_devices_go_to_torch(table, ids):
    assert gather_rows(table.to("meta"), ids.to("meta")).shape == (4000, 33)


def test_opcheck(table, ids):
    torch.library.opcheck(torch.ops.convlab.gather_rows, (table.requires_grad_(), ids.int().view(40, 100)))


def test_compiles_without_a_graph_break(table, ids):
    compiled = torch.compile(gather_rows, fullgraph=True, backend="aot_eager")
    out = torch.empty(4000, 33)
    compiled(table, ids, out)
    assert torch.equal(out, table[ids])

    table.requires_grad_()
    gradients = [torch.autograd.grad(rows, table, out) for rows in (compiled(table, ids), table[ids])]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_several_python_threads(table):
    batches = torch.randint(50, (16, 20_000))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda ids: gather_rows(table, ids), batches))
    assert torch.equal(torch.stack(results), table[batches])


def test_forked_data_loader_workers(table, ids):
    expected = gather_rows(table, ids)
    loader = torch.utils.data.DataLoader(
        [ids],
        batch_size=None,
        collate_fn=lambda batch: gather_rows(table, batch),
        num_workers=1,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert torch.equal(next(iter(loader)), expected)


def test_eager_use_does_not_import_the_compiler():
    code = """if True:
        import sys, torch, convlab
        convlab.gather_rows(torch.ones(9, 99, requires_grad=True), torch.zeros(999, dtype=torch.int64))
        assert "torch._dynamo" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)
