"""Ranks as people write them."""

_MOST_LISTED = 9  # More ranks or spans of them would not fit the line of a message.


def listed(numbers: list[int]) -> str:
    """Such as `ranks 0-3, 7`."""
    spans: list[list[int]] = []
    for number in sorted(numbers):
        if spans and spans[-1][1] == number - 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    texts = [f"{first}-{last}" if first < last else str(first) for first, last in spans]
    shown = [*texts[: _MOST_LISTED - 1], "..."] if len(texts) > _MOST_LISTED else texts
    return f"rank{'s' * (len(numbers) > 1)} {', '.join(shown)}"
