"""What the first two releases wrote into a queue's manifest, and later ones do not."""

from snapshot._table.records import PassEnd

UNNAMED_END = PassEnd("", "")  # the first release did not say whose an end is


class CountedCopies:
    """The second release took a copy for several producers once a pass had stood still, and recorded that as an end.

    From the pass that was open then, that copy's rows and ends go to the open pass, whichever they name.
    """

    def __init__(self) -> None:
        self._since: dict[str, int] = {}

    def takes(self, end: PassEnd, open_pass: int) -> bool:
        """Whether it is such a record, which ends nothing."""
        if end.by_count:
            self._since.setdefault(end.producer, open_pass)
        return end.by_count

    def is_counted(self, copy: str, number: int) -> bool:
        return copy in self._since and number >= self._since[copy]
