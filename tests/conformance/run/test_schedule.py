"""Which job runs which case."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from qconform.reference.core.registry import OPS
from qconform.run.schedule import Schedule
from qconform.spec.case import Case
from qconform.targets.manifest import Framework, Manifest


def target(name, **manifest):
    return Framework(name, Path(), Manifest(**manifest)).targets[0]


def cases(*ops):
    return [Case(Path("mine.toml"), str(number), OPS[op], {}, {}) for number, op in enumerate(ops)]


def drain(schedule, share):
    return [int(case.id) for case in iter(lambda: schedule.next_case(share), None)]


def test_each_job_gets_a_framework_of_its_own_with_the_ops_together():
    schedule = Schedule(cases("quantize", "lsq", "quantize"), [target("a"), target("b")])
    shares = [schedule.next_share(), schedule.next_share()]
    assert [(share.framework.name, drain(schedule, share)) for share in shares] == [("a", [0, 2, 1]), ("b", [0, 2, 1])]
    assert schedule.next_share() is None


def test_many_cases_of_one_op_are_shared_and_each_is_given_out_once():
    schedule = Schedule(cases(*["quantize"] * 400), [target("a")])
    first, second = schedule.next_share(), schedule.next_share()
    assert (schedule.next_case(first).id, schedule.next_case(second).id) == ("0", "200")
    assert sorted([0, 200, *drain(schedule, first)]) == list(range(400))
    assert schedule.next_case(second) is None


def test_a_framework_is_not_imported_again_for_cases_that_are_done_sooner():
    schedule = Schedule(cases("quantize", "quantize", *["lsq"] * 400), [target("a", lacks={"lsq": "none"})])
    share = schedule.next_share()
    schedule.imported(share.framework, 3600)
    with ThreadPoolExecutor(1) as pool:
        idle = pool.submit(schedule.next_share)
        assert len(drain(schedule, share)) == 402
        assert idle.result() is None


def test_a_job_joins_in_once_a_few_cases_have_outlasted_the_import():
    schedule = Schedule(cases("quantize", "quantize", "quantize"), [target("a")])
    share = schedule.next_share()
    schedule.next_case(share)
    schedule.imported(share.framework, 0.01)
    assert schedule.next_case(schedule.next_share()).id == "2"


def test_cancelling_releases_a_job_that_waits():
    schedule = Schedule(cases("quantize"), [target("a")])
    share = schedule.next_share()
    with ThreadPoolExecutor(1) as pool:
        idle = pool.submit(schedule.next_share)
        schedule.cancel()
        assert (idle.result(), schedule.next_case(share)) == (None, None)
