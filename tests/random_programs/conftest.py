import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[2]))  # the generator under tools/ is not installed
torch.set_num_threads(1)  # with more, `max_unpool` at repeated indices differs from run to run
