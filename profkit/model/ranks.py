"""Ranks as people write them."""


def listed(numbers: list[int]) -> str:
    """Such as `ranks 0-3, 7`."""
    spans: list[list[int]] = []
    for number in sorted(numbers):
        if spans and spans[-1][1] == number - 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    texts = [f"{first}-{last}" if first < last else str(first) for first, last in spans]
    shown = [*texts[:8], "..."] if len(texts) > 9 else texts
    return f"rank{'s' * (len(numbers) > 1)} {', '.join(shown)}"
