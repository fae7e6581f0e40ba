"""Relay's passes keep the meaning of generated programs, as the fuzzer holds ours to."""

import pytest

from relay_lite import transform
from relay_lite.testing.agreement import check_case
from relay_lite.testing.checks import Settings
from relay_lite.testing.fuzz import Campaign
from tests.helpers import first_of

BATCH = 20
EXACT = (
    transform.CanonicalizeOps(),
    transform.ConvertLayout({"nn.conv2d": ["NHWC", "default"], "nn.max_pool2d": ["HNCW"]}),
    transform.DynamicToStatic(),
    transform.EtaExpand(expand_constructor=True, expand_global_var=True),
    transform.FoldExplicitPadding(),
    transform.FuseOps(),
    transform.module_pass(lambda mod, _: transform.DefuseOps()(transform.FuseOps()(mod)), 0),
    transform.LambdaLift(),
    transform.ToBasicBlockNormalForm(),
)


@pytest.mark.parametrize("first", first_of(range(0, 30 * BATCH, BATCH), 1))
def test_each_pass_keeps_the_result(first):
    alone = Settings(single_passes=EXACT, opt_levels=())
    norms = Settings([transform.SimplifyInference()], (), single_passes=(), passes_may_round=True)
    for number in range(first, first + BATCH):
        case, _ = Campaign(0).generated(number)
        for settings in alone, norms:
            assert check_case(case, settings, shrink_seconds=0).executors == ("interpreter",)
