import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))  # the generator under tools/ is not installed
