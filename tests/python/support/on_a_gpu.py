"""The plugin with which tests/gpu/check runs pytest, so that no failure hides the others."""

import faulthandler
import os

import pytest

LONGEST_TEST = 60  # seconds
ERRORS = pytest.StashKey[int]()


def gpu_works():
    import regrad
    from support.cuda_process import TANH
    from support.graphs import normal, parse

    try:
        regrad.InferenceSession(parse(TANH), device="cuda").run({"x": normal(3)})
    except regrad.Error:
        return False
    return True


class Printer:
    """Prints each failure at once, since a run that is stopped prints no summary."""

    def __init__(self, errors):
        self.errors = errors

    def pytest_runtest_logreport(self, report):
        if report.failed:
            os.write(
                self.errors, f"\n---- {report.nodeid}\n{report.longreprtext[-1500:]}\n".encode()
            )

    pytest_collectreport = pytest_runtest_logreport


class Restarter:
    """A fault in a kernel fails all later calls of its process, so a worker ends for another."""

    has_failed = False

    def pytest_runtest_logreport(self, report):
        self.has_failed |= report.failed

    def pytest_runtest_logfinish(self):
        if self.has_failed and not gpu_works():
            os._exit(1)
        self.has_failed = False


def pytest_configure(config):
    config.stash[ERRORS] = os.dup(2)  # which pytest redirects during a test
    is_worker = hasattr(config, "workerinput")
    config.pluginmanager.register(Restarter() if is_worker else Printer(config.stash[ERRORS]))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A test that hangs shows where, and ends its process."""
    faulthandler.dump_traceback_later(LONGEST_TEST, exit=True, file=item.config.stash[ERRORS])
    try:
        return (yield)
    finally:
        faulthandler.cancel_dump_traceback_later()
