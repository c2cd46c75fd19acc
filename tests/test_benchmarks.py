import pytest

from benchmarks import accelerator_parts
from benchmarks.hlo import count_kernels
from benchmarks.limits import operations
from benchmarks.race import SPEED, compare, fastest
from jaxmt.backend.kernels import AcceleratorKernels
from tests import toys
from tests.compilation import unoptimized_compilation  # noqa: F401


def contender(*figures):
    runs = iter(figures)
    return lambda: (next(runs), "")


@pytest.mark.parametrize(("unit", "best", "lead"), [(SPEED, "more", "2.00×"), ("Seconds", "less", "0.50×")])
def test_a_race_takes_medians_and_knows_which_way_is_better(unit, best, lead):
    assert list(fastest({"less": contender(1), "more": contender(2)}, unit)) == [best]
    *_, ours = compare("", {"peer": contender(1, 2, 90), "ours": contender(4, 3, 5)}, 3, unit)
    assert ours == f"| ours | 4 | 3–5 | {lead} |  |"


def test_operations_count_each_matrix_once_for_each_token_that_meets_it():
    attention, feed_forward, table = 16 * 16, 2 * 16 * 24, 12 * 16
    source = 4 * attention + feed_forward + 2 * 2 * attention
    target = 2 * (6 * attention + feed_forward) + table
    assert operations(toys.ARCHITECTURE, 0.5, 5) == 2 * (0.5 * source + 5 * target)


def test_the_accelerator_check_fails_where_a_kernel_is_wrong(monkeypatch):
    workload = accelerator_parts.WORKLOADS["tiny"]
    assert accelerator_parts.check_results(workload)["passed"]
    monkeypatch.setattr(AcceleratorKernels, "attend", lambda _, queries, *__: queries)
    assert not accelerator_parts.check_results(workload)["passed"]


HLO = """
%fused (p: f32[4]) -> f32[4] {
  %p = f32[4]{0} parameter(0)
  ROOT %inner = f32[4]{0} copy(%p)
}

%body (s: f32[4]) -> f32[4] {
  %s = f32[4]{0} parameter(0)
  ROOT %step = f32[4]{0} fusion(%s), kind=kLoop, calls=%fused
}

ENTRY %main (a: bf16[2,3]) -> f32[4] {
  %a = bf16[2,3]{1,0} parameter(0)
  %product = (f32[4]{0}, pred[5]{0}) custom-call(%a, /*index=1*/%a), custom_call_target="gemm"
  %first = f32[4]{0} get-tuple-element(%product), index=0
  ROOT %loop = f32[4]{0} while(%first), body=%body
}
"""


@pytest.mark.parametrize(("loop_only", "expected"), [(True, (1, 32)), (False, (2, 32 + 2 * 12 + 16 + 5))])
def test_kernels_are_counted_with_their_operands_and_results(loop_only, expected):
    assert count_kernels(HLO, loop_only) == expected
