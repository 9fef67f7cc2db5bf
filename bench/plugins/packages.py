"""trainrecon's packages have common names, which a user's own modules may have too."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from bench.identity import LIBRARIES, ROOT


class _FindOurs:
    """Finds `attacks` and `victims` beside `bench`, whatever comes first on the path."""

    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(ROOT)]) if name in LIBRARIES else None


def prefer_our_packages() -> dict[str, str]:
    """Make `attacks` and `victims` mean ours from now on, unless they are imported already.

    Return each name that meant another module until now, with that module's place.
    """
    others = {}
    for name in LIBRARIES:
        module = sys.modules.get(name)
        spec = module.__spec__ if module else find_spec(name)
        if spec and not (spec.origin and Path(spec.origin).parent.samefile(ROOT / name)):
            others[name] = spec.origin or next(iter(spec.submodule_search_locations or ()), name)
    if others:
        sys.meta_path.insert(0, _FindOurs)
    return others
