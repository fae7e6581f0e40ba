"""Programs that between them hold everything that an executable can."""

import numpy as np

import relay_lite as relay
from relay_lite import nn
from tests.helpers import parse, random

LANGUAGE = """
type Shape { Dot, Box(float32, float32) }
def @area(%s: Shape) -> float32 { match? (%s) { Box(%w, %h) => %w * %h } }
def @count(%n: int32) -> List[int32] { if (%n == 0) { Nil } else { Cons(%n, @count(%n - 1)) } }
def @main(%x: Tensor[(n, 2), float32], %k: int32) {
  assert(%k < 50, message="too many");
  let %calls = ref(0);
  let %add = fn (%a: int32, %b: int32) { ref_write(%calls, ref_read(%calls) + 1); %a + %b };
  let %total = @foldl(%add, 0, @count(%k));
  let %shape = if (%k == 0) { Dot } else { Box(cast(%total, dtype="float32"), 0.5) };
  let %rows = nn.dense(%x, [[1f, 2f], [3f, 4f], [5f, 6f]]) * @area(%shape);
  (take(%rows, %k - 1, axis=1, mode="fast"), reshape(%x, newshape=[4, -1]), ref_read(%calls))
}"""
LANGUAGE_ARGS = np.arange(4, dtype="float32").reshape(2, 2), 3
LANGUAGE_RESULT = [[18, 84], [[0], [1], [2], [3]], 3]


def language():
    return parse(LANGUAGE)


def network(batch=1):
    x = relay.var("x", shape=(batch, 16, 9, 9))
    y = nn.relu(nn.conv2d(x, relay.const(random(16, 16, 3, 3)), padding=1))
    y = nn.softmax(nn.dense(nn.batch_flatten(y), relay.const(random(5, 16 * 81) / 300)))
    return relay.Function([x], relay.Tuple([y, relay.argmax(y, 1)]))


def two_layers():
    """Its weight is large enough to be packed as it is loaded, and is read in two ways."""
    x, w = relay.var("x", shape=("n", 48)), relay.const(np.eye(48, k=1, dtype="float32"))
    return relay.Function([x], nn.dense(nn.dense(x, w) * 2.0, relay.transpose(w)))


def lists(result):
    is_tensor = isinstance(result, relay.NDArray)
    return result.numpy().tolist() if is_tensor else [np.asarray(part).tolist() for part in result]
