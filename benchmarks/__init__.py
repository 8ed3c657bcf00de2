import sys
from pathlib import Path

# The examples import each other by name, as scripts in one folder do.
sys.path.append(str(Path(__file__).parents[1] / "examples"))
