import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from profkit.formats import messages, schemas

Node, Memory, Event = (
    schemas.message("paddle_trace", f"{name}Proto")
    for name in ("HostTraceEventNode", "MemTraceEventNode", "MemTraceEvent")
)
NUMBERS = st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.tuples(NUMBERS, st.integers(0, 200)), max_size=3), min_size=1, max_size=4)
)
def test_columns_of_messages_parse_as_those_that_the_library_builds(parts):
    rows = [(owner, *one) for owner, own in enumerate(parts) for one in own]
    owner, change, length = np.array(rows, np.int64).reshape(-1, 3).T
    events = messages.shared(lambda n: Event(place="x" * n).SerializeToString(), length)
    events += messages.numbers(Event, increase_bytes=change)
    nodes = messages.numbers(Node, id=np.arange(len(parts)))
    inner = messages.inside(Memory, "mem_event", events)
    messages.add_to(nodes, owner, messages.inside(Node, "mem_nodes", inner))
    assert list(map(Node.FromString, nodes)) == [
        Node(
            id=n, mem_nodes=[{"mem_event": {"increase_bytes": c, "place": "x" * k}} for c, k in own]
        )
        for n, own in enumerate(parts)
    ]
