from profkit.formats import packing


def test_a_store_keeps_the_order_of_frames_in_memory_and_on_disk(monkeypatch):
    monkeypatch.setattr(packing, "_IN_MEMORY_BYTES", 10)
    frames, store = [b"a" * 6, b"b" * 6, b"", b"c", b"d" * 20], packing.Store()
    for frame in frames:
        store.append(frame)
    assert len(store) == len(frames)
    assert list(store) == list(store) == frames
