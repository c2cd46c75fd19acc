import os
import threading

import jax
import numpy as np
import pytest

from jaxmt.backend import workers


@pytest.mark.parametrize(
    ("cores", "max_count", "count"), [(1, 16, 1), (2, 16, 2), (6, 4, 3), (8, 4, 4), (7, 4, 3)]
)
def test_workers_have_clients_of_their_own_and_leave_few_cores_idle(cores, max_count, count, monkeypatch):
    monkeypatch.setattr(workers, "count_cpu_cores", lambda: cores)
    monkeypatch.setenv("PJRT_NPROC", "5")
    found = workers.divide_cpu(jax.devices()[0], max_count)
    assert len({worker.client for worker in found}) == count
    assert os.environ["PJRT_NPROC"] == "5"


def test_a_transfer_copies_nothing(monkeypatch):
    monkeypatch.setattr(workers, "count_cpu_cores", lambda: 2)
    array, worker = jax.numpy.arange(4096.0), workers.divide_cpu(jax.devices()[0], 2)[1]
    transferred = workers.transfer_to_device(array, worker)
    assert (transferred + 1).device == worker
    assert np.shares_memory(np.asarray(transferred), np.asarray(array))


def test_workers_work_at_once_on_an_item_each_and_results_keep_their_order():
    both = threading.Barrier(2, timeout=60)

    def work(worker, item):
        both.wait()
        return worker, item

    done = workers.map_over_devices("ab", work, range(6))
    assert [item for _, item in done] == list(range(6))
    assert sorted(worker for worker, _ in done) == list("aaabbb")
