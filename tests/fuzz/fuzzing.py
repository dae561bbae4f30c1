"""How long properties run, and the inputs that several of them share."""

import json
import os
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from support.running import repack

SEED = int(os.environ.get("REPACK_FUZZ_SEED", "0"))
EXAMPLES = int(os.environ.get("REPACK_FUZZ_EXAMPLES", "50"))


def fuzz(*, share=1.0, **strategies):
    """A seeded property. One that starts a process or the whole command takes a small `share`."""
    budget = settings(
        max_examples=max(1, round(EXAMPLES * share)),
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: seed(SEED)(budget(given(**strategies)(test)))


@contextmanager
def own_folder():
    """Fixtures last for all examples of a property; this is for one."""
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder, chdir(folder):
        yield Path(folder)


def package_or_refusal(*arguments):
    """The path of the package, or None after an error with a hint that left no channel."""
    done = repack(*arguments, "--compression=fast", "--cache-dir=cache", "--json", status=None)
    if done.status == 0:
        return done.json["packages"][0]["path"]
    assert done.status == 1 and done.json["error"]["hint"], done.err
    assert not Path("channel").exists()
    return None


_EDGES = [
    number.to_bytes(size, "little")
    for size in (1, 2, 4, 8)
    for number in (0, 1, 2 ** (8 * size - 1), 2 ** (8 * size) - 1)
]


@st.composite
def mutated(draw, content, places=None):
    """`content` with a few stretches overwritten, and sometimes its end cut off."""
    result = bytearray(content)
    patches = st.sampled_from(_EDGES) | st.binary(min_size=1, max_size=4)
    # Hypothesis favours small numbers, which would leave most of a file alone.
    random, places = draw(st.randoms(use_true_random=True)), places or range(len(content))
    for patch in draw(st.lists(patches, min_size=1, max_size=3)):
        start = random.choice(places)
        result[start : start + len(patch)] = patch
    return bytes(result[: random.choice(places)] if random.random() < 0.05 else result)


awkward_text = st.lists(
    st.sampled_from(
        [*"\"'\\/*[]{}()<>=!~,;:#@$%. -_0a\n\r\t\0é²\u2028", "..", "{cuda}", "9" * 5000]
    )
    | st.characters(codec="utf-8"),
    max_size=5,
).map("".join)

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | awkward_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(awkward_text, inner, max_size=3),
    max_leaves=4,
)


@st.composite
def altered(draw, document, values=json_values):
    """`document` with one part, at any depth, replaced or removed."""
    if not (document and isinstance(document, dict | list)) or not draw(st.integers(0, 7)):
        return draw(values)
    copy = document.copy()
    key = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    if draw(st.integers(0, 7)):
        copy[key] = draw(altered(copy[key], values))
    else:
        del copy[key]
    return copy


def toml(document):
    def spell(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{spell(key)} = {spell(it)}" for key, it in value.items()) + "}"
        if isinstance(value, list):
            return f"[{', '.join(map(spell, value))}]"
        if value is None:
            return "1979-05-27"  # TOML has no null, and JSON no date.
        return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)

    table = document if isinstance(document, dict) else {"value": document}
    return "".join(f"{spell(key)} = {spell(value)}\n" for key, value in table.items()).encode()
