"""What a comparison concludes."""

from enum import StrEnum


class Verdict(StrEnum):
    PASS = "pass"  # Every gate holds.
    FAIL = "fail"  # A gate does not.
    SLOWER = "slower"  # This and the next two say what was proven where no gate was set.
    FASTER = "faster"
    UNCHANGED = "unchanged"
    UNDECIDED = "undecided"  # The sides cannot be judged.

    @property
    def status(self) -> int:
        """The exit status of `profkit diff`."""
        return {Verdict.FAIL: 1, Verdict.UNDECIDED: 2}.get(self, 0)
