"""A translation whose kernel is identified by its pickle, and is unpickled only if it is needed."""

from __future__ import annotations

import hashlib
import itertools
import pickle
from typing import Any

from pkport.ir import walk
from pkport.ir.depth import deep_trees
from pkport.ir.nodes import Kernel
from pkport.runtime import pickles
from pkport.translator.workunit import Translation

# A kernel with fewer statements is translated and lowered in a few tens of milliseconds.
LONG_KERNEL = 64


class PickledTranslation(Translation):
    content: bytes
    digest: str

    def __init__(self, content: bytes, **fields: Any) -> None:
        """`fields` are those of a Translation, with or without its kernel."""
        vars(self).update(fields, content=content, digest=hashlib.sha256(content).hexdigest())

    @property
    def kernel(self) -> Kernel:
        if "kernel" not in vars(self):
            # Arrays are compared by identity, so racing threads must get the same ones.
            vars(self).setdefault("kernel", pickle.loads(self.content))
        kernel: Kernel = vars(self)["kernel"]
        return kernel


@deep_trees()
def pickle_if_long(translation: Translation) -> Translation:
    last = itertools.islice(walk.statements(translation.kernel.body), LONG_KERNEL, None)
    if any(last) and pickles.installation() and (content := pickles.dumps(translation.kernel)):
        return PickledTranslation(content, **vars(translation))
    return translation
