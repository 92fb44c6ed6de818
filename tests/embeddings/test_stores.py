import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import ctrflow
from ctrflow.embeddings.numba_store import NumbaStore
from ctrflow.embeddings.store import STATE_COLUMNS, TableSpec
from ctrflow.embeddings.torch_store import TorchStore
from tests.helpers import LAYOUT
from tests.models.inputs import RICH, rich_examples

SPEC = TableSpec(RICH, dim=4, labels=2, sequences=("history", "tags"))


def test_a_lookup_worked_out_by_hand():
    # w is 1 and v is 2 in every row. The list's x add up to 1.5, so the fields' vectors are 2, 2, 2, 3, 2.
    table = torch.tensor([1.0, 2.0]).repeat(LAYOUT.table_rows, 1)
    ids, values = torch.zeros(1, LAYOUT.slots, dtype=torch.int32), torch.tensor([[1, 0.5, 0]])
    x = TorchStore(TableSpec(LAYOUT, 1, sequences=("history",))).look_up(table, torch.zeros(10, 2), ids, values)
    assert x.fields.flatten().tolist() == [2, 2, 2, 3, 2]
    assert (x.first_order.item(), x.pairs.item()) == (5.5, 6 * 4 + 4 * 6)
    assert x.sequences["history"].vectors.flatten().tolist() == [2, 2, 0]
    assert x.sequences["history"].mask.tolist() == [[True, True, False]]


def lookup_and_step(store, seed):
    """Everything that a store gives, under a loss that weighs each output at random."""
    torch.manual_seed(seed)
    table = torch.rand(RICH.table_rows, SPEC.width + STATE_COLUMNS)
    curves, rows = torch.randn(RICH.numeric_rows, SPEC.width), rich_examples(50, seed)
    x = store.look_up(table, curves, torch.tensor(rows.ids), torch.tensor(rows.values))
    outputs = [x.fields, x.first_order, x.pairs, x.dense, *(sequence.vectors for sequence in x.sequences.values())]
    sum((output.float() * torch.randn(output.shape)).mean() for output in outputs).backward()
    touched, gradients = store.gradients()
    summed = torch.zeros(RICH.table_rows, SPEC.width).index_add(0, touched, gradients)
    curve_gradient = store.update(table, touched, gradients, torch.tensor([0.3, 1.0]), 300)
    return [output.detach().float() for output in outputs], summed, curve_gradient, table


@pytest.mark.parametrize("seed", range(10))
def test_the_kernels_give_what_autograd_and_the_torch_update_give(seed):
    fast, plain = lookup_and_step(NumbaStore(SPEC), seed), lookup_and_step(TorchStore(SPEC), seed)
    torch.testing.assert_close(fast, plain, atol=2e-5, rtol=1e-4)


def test_the_kernels_round_to_bfloat16_as_torch_does_and_read_its_gradients():
    exact, rounded = (lookup_and_step(NumbaStore(SPEC, dtype), 0) for dtype in (torch.float32, torch.bfloat16))
    assert (rounded[0][0] == exact[0][0].bfloat16()).float().mean() > 0.999  # A tie may round the other way.
    torch.testing.assert_close(rounded[1], exact[1], atol=0.01, rtol=0.02)


def test_a_cached_kernel_is_not_reused_after_an_edit_to_a_helper(tmp_path):
    shutil.copytree(Path(ctrflow.__file__).parent, tmp_path / "ctrflow", ignore=shutil.ignore_patterns("__pycache__"))
    program = (
        "import numpy as np; from ctrflow.embeddings.kernels import squares_and_curve_gradient as kernel;"
        "ones = np.ones((1, 2), np.float32); print(kernel(np.ones(1, np.int32), ones, (0,), (0,), ones)[0])"
    )

    def result():
        return float(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path))

    assert result() == 1 and list(tmp_path.rglob("*.nbi"))
    helper = tmp_path / "ctrflow/embeddings/simd.py"
    helper.write_text(helper.read_text().replace("lanes, _FLOAT(0)", "lanes, _FLOAT(10)"))
    assert result() == 11


def test_no_kernel_reads_a_constant_of_another_module():
    from ctrflow.embeddings import kernels

    source = Path(kernels.__file__).read_text()
    constants = [name for name, value in vars(kernels).items() if isinstance(value, int | float | tuple)]
    assert constants and all(f"\n{name} = " in source for name in constants)
