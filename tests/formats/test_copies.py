"""A loaded trace keeps a copy of its text, which must be whole wherever the pieces were cut."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from profkit.formats.chrome import document
from profkit.formats.chrome.reader import read
from profkit.formats.inputs import open_input
from profkit.formats.keep import Keep
from support import span


@given(st.lists(st.sampled_from([0, 900, 20_000]), min_size=1, max_size=40), st.integers(10, 14))
def test_each_byte_that_is_read_is_told_once(tmp_path_factory, sizes, power):
    events = [span("x" * size, 10 * n, 5) for n, size in enumerate([70_000, *sizes])]
    path, told = tmp_path_factory.mktemp("copies") / "t.json", []
    path.write_text(json.dumps({"traceEvents": events}))
    with pytest.MonkeyPatch.context() as patch, path.open("rb") as file:
        patch.setattr(document, "PIECE_BYTES", 2**power)
        patch.setattr(document, "_NEAR_THE_END", 2**power // 2)
        source = open_input(file)
        source.on_read = told.append
        assert len(read(source, Keep.DETAILS).host) == len(events)
    assert b"".join(told) == path.read_bytes()
