"""The reduced kernel's working memory: named rows of one array, small enough for the L1 cache."""

from ..._compile.draws import STREAM_WORDS
from ..._compile.simd import WIDTH

LANES = 32  # replicas that advance side by side
BLOCK = 256  # samples, over all lanes, that are drawn at once

# One entry for each lane.
M1, M2, Q, LEVEL, U, F, DF, MOVE1, MOVE2, MOVE3, WEIGHTS, STREAM = range(0, 12 * LANES, LANES)
SPARE_STREAM = STREAM + STREAM_WORDS * LANES

# One entry for each sample of a block, with room for a look at the sample after the last.
ROW = BLOCK + LANES + WIDTH
_BLOCK_START = SPARE_STREAM + STREAM_WORDS * LANES
A1, A2, G, CHI, LABEL, STEP_SIZE, WORDS = range(_BLOCK_START, _BLOCK_START + 7 * ROW, ROW)
SIZE = WORDS + 6 * ROW
