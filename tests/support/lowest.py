"""Prints the project's requirements, and those of the extras named, each pinned to its lower bound."""

import pathlib
import sys
import tomllib

if __name__ == "__main__":
    project = tomllib.loads((pathlib.Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = [project["optional-dependencies"][name] for name in sys.argv[1:]]
    for requirements in (project["dependencies"], *extras):
        for requirement in requirements:
            print(requirement.replace(">=", "==", 1))
