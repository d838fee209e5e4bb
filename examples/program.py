"""One layer at three batch sizes. It knows nothing of the recorder."""

import torch
from launchers import Experts, rms_norm

EXPERTS, TOP_K, HIDDEN, INTERMEDIATE = 8, 2, 64, 48

w1, w2 = torch.randn(EXPERTS, 2 * INTERMEDIATE, HIDDEN), torch.randn(EXPERTS, HIDDEN, INTERMEDIATE)
for tokens in (1, 8, 32):
    x = rms_norm(torch.randn(tokens, HIDDEN), torch.ones(HIDDEN))
    Experts().run(x, w1, w2, topk_ids=torch.randint(EXPERTS, (tokens, TOP_K)))
