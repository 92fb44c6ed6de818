import threading

import pytest

from ctrflow.training import shared_cores
from ctrflow.training.shared_cores import SharedCores


@pytest.mark.parametrize(("waited", "yields"), [(0, False), (1000, True)])
def test_training_yields_only_when_its_threads_wait_for_a_core_and_leaves_no_thread(
    tmp_path, monkeypatch, waited, yields
):
    monkeypatch.setattr(shared_cores, "THREADS", tmp_path)
    monkeypatch.setattr(shared_cores, "SECONDS_BETWEEN_LOOKS", 0)
    (tmp_path / "7").mkdir()
    (tmp_path / "7/schedstat").write_text("5 1000 3\n")
    before = set(threading.enumerate())
    with SharedCores() as cores:
        (tmp_path / "7/schedstat").write_text(f"9 {1000 + waited * 10**9} 4\n")
        cores.look()
        cores.look()
        started = set(threading.enumerate()) - before
    assert cores.is_yielding == yields and len(started) == yields
    for thread in started:
        thread.join(60)
        assert not thread.is_alive()
