"""Ties a model to core's source.

A listing quotes whole items of Rust, separated by blank lines, each under `@ FILE`. A line is
`LABEL | CODE`, where the label names the step that stands for the code. The label `-` marks an
atomic operation that the model leaves out, and a `#` line says why.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from .terms import FALSE, TRUE, Bool

HERE = Path(__file__).parent
CORE = HERE.parent.parent / "core" / "src"
LEFT_OUT = "-"

ORDERING = re.compile(r"\b(?:Relaxed|Acquire|Release|AcqRel|SeqCst)\b")
WEAKER = {
    "Relaxed": [],
    "Acquire": ["Relaxed"],
    "Release": ["Relaxed"],
    "AcqRel": ["Acquire", "Release", "Relaxed"],
}

# Code that could take part in a protocol, and so may not appear outside a listing.
PROTOCOL = re.compile(
    rf"{ORDERING.pattern}|\bunsafe\b|\bfetch_\w+|\bcompare_exchange\w*"
    r"|\b(?:load|store|swap|fence|lock|try_lock|get_mut|enter|leave|flip_and_wait|finish) \("
)


@dataclass(frozen=True)
class Orderings:
    """The ordering of each labelled atomic operation."""

    by_label: Mapping[str, str]

    def acquires(self, label: str) -> Bool:
        return TRUE if self.by_label[label] in ("Acquire", "AcqRel") else FALSE

    def releases(self, label: str) -> Bool:
        return TRUE if self.by_label[label] in ("Release", "AcqRel") else FALSE

    def weakened(self) -> Iterator[tuple[str, "Orderings"]]:
        """Every way to weaken one of them, with its name."""
        for label, ordering in self.by_label.items():
            for weaker in WEAKER[ordering]:
                yield f"{weaker} {label}", Orderings({**self.by_label, label: weaker})


@dataclass(frozen=True)
class Excerpt:
    file: str
    lines: list[tuple[str, str]]


class Listing:
    def __init__(self, name: str) -> None:
        self.excerpts: list[Excerpt] = []
        file = ""
        for block in (HERE / f"{name}.listing").read_text().split("\n\n"):
            lines = []
            for line in block.splitlines():
                if line.startswith("@"):
                    file = line[1:].strip()
                elif not line.startswith("#"):
                    label, code = line.split("|", 1)
                    lines.append((label.strip(), code))
            if lines:
                self.excerpts.append(Excerpt(file, lines))
        self.lines = [line for excerpt in self.excerpts for line in excerpt.lines]

    def labels(self) -> set[str]:
        return {label for label, _ in self.lines} - {"", LEFT_OUT}

    def orderings(self) -> Orderings:
        by_label: dict[str, str] = {}
        for label, code in self.lines:
            for ordering in ORDERING.findall(code):
                if label == LEFT_OUT and ordering == "Relaxed":
                    continue
                if label in ("", LEFT_OUT, *by_label):
                    raise ValueError(f"`{code.strip()}` needs a step of its own")
                by_label[label] = ordering
        return Orderings(by_label)

    def mismatches(self, sources: Mapping[str, str]) -> Iterator[str]:
        """How `sources` differ from this listing, other than in comments and layout."""
        rest = {file: tokens(source) for file, source in sources.items()}
        for excerpt in self.excerpts:
            quoted = tokens("\n".join(code for _, code in excerpt.lines))
            if rest.get(excerpt.file, "").count(quoted) == 1:
                rest[excerpt.file] = rest[excerpt.file].replace(quoted, " ")
            else:
                yield f"{excerpt.file} differs at `{excerpt.lines[0][1].strip()}`"
        for file, code in rest.items():
            for found in sorted(set(PROTOCOL.findall(code))):
                yield f"{file} has `{found.removesuffix(' (')}` outside the listing"


def tokens(rust: str) -> str:
    """The code without its comments, with a space on each side of every token."""
    found = re.findall(r"\w+|\S", re.sub(r"//.*", "", rust))
    return f" {' '.join(found)} "


def read_sources(glob: str) -> dict[str, str]:
    return {path.relative_to(CORE).as_posix(): path.read_text() for path in CORE.glob(glob)}


def altered(sources: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Copies of `sources` that a listing must not match: one ordering changed, or one added."""
    for file, source in sources.items():
        code = tokens(source)
        for found in ORDERING.finditer(code):
            yield {**sources, file: f"{code[: found.start()]}SeqCst{code[found.end() :]}"}
        yield {**sources, file: code + "fn added(it: &AtomicUsize) { it.store(0, ORDER) }"}
