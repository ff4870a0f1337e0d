"""The kernels from Python: one attention block over a prompt and then a new token, with NumPy alone."""

import lockstep
import numpy as np
from numpy.typing import NDArray

WIDTH, HEADS, HEAD_SIZE, TOKENS = 256, 4, 64, 10

chance = np.random.default_rng(0)
projection = lockstep.Weights(chance.normal(0, WIDTH**-0.5, (3 * WIDTH, WIDTH)).astype(np.float16), use="matmul")
gain = np.ones(WIDTH, np.float32)


def block(x: NDArray[np.float32], cache: lockstep.KVCache) -> NDArray[np.float32]:
    qkv = lockstep.linear(lockstep.rms_norm(x, gain), projection)
    q, k, v = (part.reshape(-1, HEADS, HEAD_SIZE) for part in lockstep.split(qkv, [WIDTH] * 3))
    position = len(cache)
    cache.append(lockstep.rope(k, position), v)
    return lockstep.add(x, lockstep.attention(lockstep.rope(q, position), cache).reshape(x.shape))


tokens = chance.standard_normal((TOKENS, WIDTH), np.float32)
at_once = block(tokens, lockstep.KVCache(TOKENS, HEADS, HEAD_SIZE))

growing = lockstep.KVCache(TOKENS, HEADS, HEAD_SIZE)
block(tokens[:-1], growing)
last = block(tokens[-1:], growing)

assert np.array_equal(last, at_once[-1:])
print("The last token has the same bits alone as in the batch. Its draw is", lockstep.sample(last, seed=1)[0])
