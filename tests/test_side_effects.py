"""probreg obeys the process's limits, and leaves its settings alone."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import cases
import psutil
import pytest
from cases import simulated
from threadpoolctl import threadpool_limits

import probreg as pr
from probreg import limits
from probreg.inference.sampling.progress import ProgressBar
from probreg.threads import single_threaded_blas, thread_map


def threads_used():
    return len(set(thread_map(lambda _: threading.get_ident(), range(8))))


def test_a_thread_limit_set_after_a_first_fit_is_obeyed():
    with threadpool_limits(2):
        pr.Model("y ~ age", simulated()).mle()
        with single_threaded_blas():
            assert threads_used() == 2
        with threadpool_limits(1), single_threaded_blas():
            assert threads_used() == 1
        assert threads_used() == 2


@pytest.mark.filterwarnings("ignore::probreg.ConvergenceWarning")
def test_overlapping_posteriors_are_quiet_and_leave_pymcs_logger_alone(monkeypatch, caplog):
    """The first run to start is the first to end, which nested settings do not survive."""
    pr.Model("y ~ age", simulated()).posterior(draws=50, seed=0)
    caplog.set_level(logging.INFO, "pymc")
    first_in, second_in, first_out = (threading.Event() for _ in range(3))
    turn = threading.local()

    def stage(bar, name, total=None):
        turn.sampling = name == "Sampling"

    def tick(bar):
        if turn.sampling:
            turn.arrived.set()
            assert turn.awaited.wait(60)

    def run(arrived, awaited):
        turn.arrived, turn.awaited = arrived, awaited
        pr.Model("y ~ age", simulated()).posterior(draws=50, seed=0)

    monkeypatch.setattr(ProgressBar, "stage", stage)
    monkeypatch.setattr(ProgressBar, "tick", tick)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(run, first_in, second_in)
        assert first_in.wait(60)
        second = pool.submit(run, second_in, first_out)
        first.result()
        first_out.set()
        second.result()
    assert logging.getLogger("pymc").level == logging.INFO
    logging.getLogger("pymc.sampling.mcmc").info("the user's own")
    assert [record.message for record in caplog.records] == ["the user's own"]


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": "2000"}, [2000]),
        ("0::/", {"memory.max": "max"}, []),
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "3000"}, [3000]),
        ("5:cpu:/\n4:memory:/docker/1f", {"memory/memory.limit_in_bytes": "4000"}, [4000]),
        (None, {}, []),
    ],
)
def test_a_containers_or_a_jobs_memory_limit_is_found(groups, files, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(limits.cgroup_limits(tmp_path)) == expected


def test_the_memory_budget_is_half_of_the_tightest_limit(monkeypatch):
    monkeypatch.setattr(limits, "memory_budget", limits.memory_budget.__wrapped__)
    monkeypatch.setattr(limits, "cgroup_limits", lambda _: [])
    assert limits.memory_budget() == psutil.virtual_memory().total / 2
    monkeypatch.setattr(limits, "cgroup_limits", lambda _: [2**63, 1_000])
    with pytest.raises(pr.DataError, match="container's memory"):
        pr.Model("y ~ age", simulated()).mle()


@pytest.mark.parametrize(
    ("required", "outcome"), [("1", pytest.fail.Exception), ("", pytest.skip.Exception)]
)
def test_ci_cannot_skip_the_answers_from_r(required, outcome, monkeypatch, tmp_path):
    monkeypatch.setattr(cases, "REFERENCE", tmp_path / "absent")
    monkeypatch.setenv("PROBREG_REQUIRE_REFERENCE", required)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
        cases.design_case("infert")
    assert raised.type is outcome
