"""Where a save's work is recorded: its plan, the rounds that deal out splits, and each split's log."""

from snapshot._storage.store import Store
from snapshot._table.log import PAGE, Log, create_record, numbers_on_page, paged_name, require_record
from snapshot._table.records import Plan, Position, Round, Span, SplitRecord, read_record


def plan_name(save: str) -> str:
    return f"plans/{save}.json"


def read_plan(store: Store, save: str) -> Plan:
    return require_record(store, plan_name(save), Plan)


def rounds_log(store: Store, save: str) -> Log[Round]:
    return Log(store, f"splits/{save}/rounds", Round)


def span_of(spans: list[Span], round_: Round, split: int) -> Span:
    start, stop = round_.cuts[split - round_.first : split - round_.first + 2]
    opening = spans[round_.span].start
    return Span(opening if start == opening.unit else Position(start), stop)


class SplitLogs:
    """The first claims lie in folders of their own, so that one listing shows which splits are still free."""

    def __init__(self, store: Store, save: str) -> None:
        self._store, self._folder = store, f"splits/{save}"

    def _name(self, split: int, number: int) -> str:
        if number == 0:
            return paged_name(f"{self._folder}/claims", split)
        return f"{self._folder}/{split // PAGE:06d}/{split:09d}.{number}.json"

    def claimed_on_page(self, page: int) -> set[int]:
        return numbers_on_page(self._store, f"{self._folder}/claims", page)

    def create(self, split: int, number: int, record: SplitRecord) -> bool:
        return create_record(self._store, self._name(split, number), record) is None

    def require(self, split: int, number: int) -> SplitRecord:
        return require_record(self._store, self._name(split, number), SplitRecord)

    def read_from(self, split: int, number: int) -> list[SplitRecord]:
        records: list[SplitRecord] = []
        while not records or records[-1].type != "done":
            record = read_record(self._store, self._name(split, number + len(records)), SplitRecord)
            if record is None:
                break
            records.append(record)
        return records
