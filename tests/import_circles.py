"""Fails if modules import each other in a circle: `python -m tests.import_circles PACKAGE...`.

Imports inside functions and under TYPE_CHECKING count too.
"""

import graphlib
import sys

import grimp


def main(packages):
    graph = grimp.build_graph(*packages, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        sys.exit(f"These modules import each other in a circle: {' -> '.join(reversed(error.args[1]))}")


if __name__ == "__main__":
    main(sys.argv[1:])
