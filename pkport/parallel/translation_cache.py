"""Keeps the translations of long workunits in the kernel cache, for later processes.

A translation serves any launch that its recorded reads match, in this process or another. Where a
read expects an object, the cache holds its fingerprint, and the other process puts its own object
there. A workunit that uses something with no fingerprint is translated in each process.
"""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from pkport import _core, dtypes
from pkport.parallel.read_values import follow_reads, follow_reads_lazily
from pkport.runtime import pickles
from pkport.runtime.pickled_translation import PickledTranslation, pickle_if_long
from pkport.translator import workunit
from pkport.translator.binding import fingerprints
from pkport.translator.binding.fingerprints import NoFingerprintError, fingerprint
from pkport.translator.binding.launch_site import LaunchSite
from pkport.translator.binding.reads import Expect, ReadSource, RecordedRead
from pkport.translator.workunit import Translation

_MOST_VARIANTS = 32  # for one key

_OF_OBJECT = Expect.SAME, Expect.EQUAL, Expect.CODE
_OF_TYPE = Expect.TYPE, Expect.LENGTH


class _Entry(NamedTuple):
    """One variant's translation. Its kernel is an entry of its own, under `digest`."""

    reads: list[RecordedRead]  # with fingerprints for their expected objects
    aliases: list[int]
    constants: list[tuple[str, str, bytes]]  # a library's module, an attribute, its fingerprint
    overlap: bool
    digest: str
    fields: dict[str, Any]  # the rest of the Translation


def translate(site: LaunchSite) -> Translation:
    if site.is_distributed:  # such a launch rewrites its translation
        return workunit.translate(site)
    with contextlib.suppress(NoFingerprintError):
        for entry in pickles.read(_key(site)) or ():
            if stored := _restore(site, entry):
                return stored
    translation = pickle_if_long(workunit.translate(site))
    if isinstance(translation, PickledTranslation):
        with contextlib.suppress(NoFingerprintError):
            _store(site, translation)
    return translation


def _key(site: LaunchSite) -> tuple[Any, ...]:
    """All that decides a translation and has no read."""
    function = getattr(site.work, "__func__", site.work)
    launch = site.pattern, site.rank, site.in_order, site.team_size, function is site.work
    arguments = sorted(site.keywords), len(site.extras), site.initial is None
    return fingerprint(function), launch, arguments, dtypes.get_default_precision()


def _store(site: LaunchSite, translation: PickledTranslation) -> None:
    fields = {field.name: getattr(translation, field.name) for field in _other_fields()}
    reads, overlap = translation.reads, translation.kernel.overlap
    # A read of its own key holds an address.
    if any(read.step is ReadSource.KEY for read in reads) or not _match(site, reads, overlap):
        return
    portable = [
        dataclasses.replace(read, expected=_fingerprint_for(read, value))
        if read.expect in _OF_OBJECT + _OF_TYPE
        else read
        for read, value in zip(reads, follow_reads(site, reads)[1:], strict=True)
    ]
    constants = list(_constants(translation))
    entry = _Entry(portable, _aliases(reads), constants, overlap, translation.digest, fields)
    if pickles.dumps(entry):
        key = _key(site)  # only now is it known whether the source was where it is expected
        older = (pickles.read(key) or [])[: _MOST_VARIANTS - 1]
        pickles.write(translation.content, translation.digest)
        pickles.write([entry, *older], key)


def _restore(site: LaunchSite, entry: _Entry) -> Translation | None:
    reads = []
    try:
        for read, value in zip(entry.reads, follow_reads_lazily(site, entry.reads), strict=True):
            changes: dict[str, Any] = {"key": sys.intern(read.key)} if type(read.key) is str else {}
            if read.expect in _OF_OBJECT + _OF_TYPE:
                if _fingerprint_for(read, value) != read.expected:
                    return None
                changes["expected"] = _expected(read.expect, value)
            reads.append(dataclasses.replace(read, **changes))
        for module, name, expected in entry.constants:
            if fingerprint(getattr(sys.modules[module], name)) != expected:
                return None
    except (
        Exception
    ):  # a failed lookup is a mismatch: the translator repeats it and words the error
        return None
    if _aliases(reads) != entry.aliases or not _match(site, reads, entry.overlap):
        return None
    content = pickles.read(entry.digest)
    return (
        PickledTranslation(content, reads=reads, constants=(), **entry.fields) if content else None
    )


def _other_fields() -> list[dataclasses.Field[Any]]:
    own = "kernel", "reads", "constants"
    return [field for field in dataclasses.fields(Translation) if field.name not in own]


def _match(site: LaunchSite, reads: Sequence[RecordedRead], overlap: bool) -> bool:
    return _core.reads_match(reads, overlap, site.work, site.initial, site.extras, site.keywords)


def _fingerprint_for(read: RecordedRead, value: Any) -> bytes:
    return fingerprint(type(value) if read.expect in _OF_TYPE else value)


def _expected(expect: Expect, value: Any) -> Any:
    """What the translator would have recorded on finding `value`."""
    if expect in _OF_TYPE:
        return type(value)
    if expect is Expect.CODE:
        return value.__code__
    return dict(value) if expect is Expect.EQUAL and isinstance(value, dict) else value


def _aliases(reads: Sequence[RecordedRead]) -> list[int]:
    """Which reads expect one object. A kernel's `is` can tell apart objects that look alike."""
    numbers: dict[int, int] = {}
    pinned = (read.expected for read in reads if read.expect in (Expect.SAME, *_OF_TYPE))
    return [numbers.setdefault(id(value), len(numbers)) for value in pinned]


def _constants(translation: Translation) -> Iterator[tuple[str, str, bytes]]:
    """No launch reads `np.pi` again, but another process may have changed it."""
    for owner, name, value in translation.constants:
        if not (fingerprints.is_scalar(value) or fingerprints.library_name(value)):
            raise NoFingerprintError
        if isinstance(owner, ModuleType):
            yield owner.__name__, name, fingerprint(value)
