"""Running a process group's calls in order, in the background where the caller does not wait."""

import queue
import threading
from typing import Any, Callable

import torch
import torch.distributed as dist


class Work(dist.Work):  # type: ignore[misc]
    def __init__(self, result: Any) -> None:
        super().__init__()
        self._result = result
        self._error: "BaseException | None" = None
        self._running = threading.Lock()  # Held until the call has ended.
        self._state = threading.Lock()
        self._futures: "list[Any]" = []

    def begin(self) -> None:
        self._running.acquire()

    def finish(self, error: "BaseException | None") -> None:
        with self._state:
            self._error = error
            self._running.release()
        for future in self._futures:
            future.set_result(None)

    def wait(self, timeout: Any = None) -> bool:
        if not self._running.acquire(timeout=timeout.total_seconds() if timeout else -1):
            raise TimeoutError(f"the call has not ended after {timeout}")
        self._running.release()
        self.result()
        return True

    def is_completed(self) -> bool:
        return not self._running.locked()

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> "BaseException | None":
        return self._error

    def result(self) -> Any:
        if self._error is not None:
            raise self._error
        return self._result

    def get_future(self) -> Any:
        ended: Any = torch.futures.Future()
        # An error only reaches C++, and so DDP, when a callback raises it.
        future = ended.then(lambda _: self.result())
        with self._state:
            if self._running.locked():
                self._futures.append(ended)
                return future
        ended.set_result(None)
        return future


class Lane:
    """Its thread starts with the first call that is not waited for."""

    def __init__(self) -> None:
        self._queue: "queue.SimpleQueue[tuple[Callable[[], None], Work] | None]" = queue.SimpleQueue()
        self._thread: "threading.Thread | None" = None
        self._last: "Work | None" = None

    def submit(self, call: Callable[[], None], result: Any, in_background: bool) -> Work:
        work = Work(result)
        if not in_background and (self._last is None or self._last.is_completed()):
            self._last = None
            call()
            return work
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="tpurun", daemon=True)
            self._thread.start()
        work.begin()
        self._last = work
        self._queue.put((call, work))
        if not in_background:
            work.wait()
        return work

    def close(self) -> None:
        if self._thread is not None:
            self._queue.put(None)
            self._thread.join()

    def _serve(self) -> None:
        torch.set_grad_enabled(False)
        for call, work in iter(self._queue.get, None):
            try:
                call()
            except Exception as error:
                work.finish(error)
            else:
                work.finish(None)
            del call, work  # They hold the tensors.
