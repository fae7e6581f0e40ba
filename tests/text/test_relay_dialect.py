"""Programs spelled as Relay's printer spelled them, with results that are worked out by hand."""

import pytest

import relay_lite as relay
from tests.helpers import plain

LAYER = """#[version = "0.0.5"]
def @main(%x: Tensor[(1, 1, 2, 3), float32] /* ty=Tensor[(1, 1, 2, 3), float32] */)
    -> Tensor[(1, 2), float32] {
  %0 = full(-1f /* ty=float32 */, shape=[1, 1, 1, 2], dtype="float32");
  %1 = nn.conv2d(%x, %0, padding=[0, 0, 0, 0], channels=1, kernel_size=[1, 2])
    /* ty=Tensor[(1, 1, 2, 2), float32] span=net.py:3:8 */;
  %2 = nn.max_pool2d(%1, pool_size=[2, 1], padding=[0, 0, 0, 0]);
  nn.batch_flatten(%2) /* ty=Tensor[(1, 2), float32] */
}"""
KERNEL = """#[version = "0.0.5"]
def @main(%x: Tensor[(4), int32]) -> Tensor[(2), int32] {
  %3 = fn (%p0: Tensor[(4), int32], Primitive=1) -> Tensor[(2), int32] {
    %0 = split(%p0, indices_or_sections=[2i64]) /* ty=(Tensor[(2), int32], Tensor[(2), int32]) */;
    %1 = %0.0;
    %2 = %0.1;
    multiply(%1, %2)
  } /* ty=fn (Tensor[(4), int32]) -> Tensor[(2), int32] */;
  %3(%x)
}"""
LIST = """#[version = "0.0.5"]
type Chain[A] {
  Link(A, Chain[A]),
  End,
}

def @total(%chain: Chain[int32]) -> int32 {
  match (%chain) {
    Link(%first: int32, %rest: Chain[int32]) => {
      %0 = @total(%rest) /* ty=int32 */;
      add(%first, %0)
    },
    End => {
      0 /* ty=int32 */
    },
  }
}

def @main(%x: int32) -> int32 {
  %1 = End /* ty=Chain[int32] */;
  %2 = Link(10, %1);
  %3 = Link(%x, %2);
  @total(%3)
}"""


@pytest.mark.parametrize("kind", ["debug", "vm"])
@pytest.mark.parametrize(
    ("text", "argument", "expected"),
    [
        (LAYER, [[[[1, 2, 3], [4, -5, 6]]]], [[1, -1]]),
        (KERNEL, [1, 2, 3, 4], [3, 8]),
        (LIST, 5, 15),
    ],
    ids=["layer", "kernel", "list"],
)
def test_a_program_gives_its_result(kind, text, argument, expected):
    run = relay.create_executor(kind, relay.parse(text)).evaluate()
    assert plain(run(argument)).tolist() == expected
