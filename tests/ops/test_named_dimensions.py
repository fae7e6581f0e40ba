"""That type rules and passes cope with dimensions which are known only at run time."""

import numpy as np
import pytest

from relay_lite.errors import TypeCheckError
from relay_lite.testing import assert_agree
from tests.helpers import parse, random


def agrees(text, *args):
    return assert_agree(parse(text), *args, targets=[], shrink_seconds=0).executors


@pytest.mark.parametrize(
    "body",
    [
        "if (%flag) { %short } else { %long }",
        "if (%flag) { (%flag, -%short) } else { (%flag, -%long) }",
        "let %cell = ref(%short); let %done = ref_write(%cell, %long); ref_read(%cell)",
        "if (%flag) { %short } else { %short + %long }",
        "if (%flag) { %long } else { let %wrong: Tensor[(3), int32] = -%short; %wrong }",
    ],
)
def test_a_size_that_a_pass_reveals_does_not_make_the_program_ill_typed(body):
    text = f"""def @main(%flag: bool) {{
      let %short: Tensor[(?), int32] = [1, 2];
      let %long: Tensor[(?), int32] = [1, 2, 3];
      {body}
    }}"""
    assert agrees(text, True)


def test_a_call_whose_sizes_cannot_fit_fails_only_if_it_runs():
    text = """
    def @total(%a: Tensor[(n), int32], %b: Tensor[(m), int32]) { %a + %b }
    def @main(%flag: bool, %a: Tensor[(2), int32], %b: Tensor[(3), int32]) {
      if (%flag) { @total(%a, %a) } else { let %c: Tensor[(?), int32] = @total(%a, %b); %c }
    }"""
    assert agrees(text, True, [1, 2], [1, 2, 3])


def test_inlining_keeps_what_a_result_type_tells():
    text = """
    def @row(%x: Tensor[(?, 3), float32]) -> Tensor[(1, 3), float32] { -%x }
    def @main(%x: Tensor[(?, 3), float32]) { squeeze(@row(%x)) }"""
    assert agrees(text, random(1, 3))


def grouped(attribute):
    return f"""def @main(%x: Tensor[(1, c, 5), float32], %w: Tensor[(2, 3, 1), float32]) {{
      nn.conv1d(%x, %w, groups=2{attribute})
    }}"""


@pytest.mark.parametrize(("given", "filters"), [(2, 6), (6, 2)])
def test_channels_says_whether_a_convolution_of_dynamic_depth_is_depthwise(given, filters):
    text = grouped(f", channels={filters}")
    assert parse(text)["main"].ret_type.shape == (1, filters, 5)
    assert agrees(text, random(1, given, 5), np.ones((2, 3, 1), "float32"))


def test_a_convolution_that_could_be_either_needs_channels():
    with pytest.raises(TypeCheckError, match="needs the attribute channels"):
        parse(grouped(""))


def test_a_shared_let_in_a_result_is_placed_once():
    text = """def @main(%x: Tensor[(?), float32]) {
      %0 = (let %sized: Tensor[(3), float32] = %x; %sized);
      (%0, device_copy(%0, src_virtual_device="cpu:1", dst_virtual_device="cpu:0"))
    }"""
    assert agrees(text, random(3))
