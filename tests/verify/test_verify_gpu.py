import pytest
from miniature import demo, said

DESCRIBE = "probe.proved(f\"{len(probe.gpus)} cards of {probe.gpus[0]['memory'] >> 30} GiB\")"


def test_the_probe_runs_on_the_cards(bench):
    bench.driver(CARDS=2)
    bench.probe("gpu", DESCRIBE)

    report = bench.check(require_gpu=True)

    assert report.ran_on_gpu
    assert report["gpu"].summary == "on Stand-in GPU: 2 cards of 40 GiB"


@pytest.mark.parametrize(("required", "status"), [(False, "skipped"), (True, "fail")])
def test_no_driver(bench, required, status):
    bench.no_driver()
    bench.probe("gpu", DESCRIBE)

    report = bench.check(require_gpu=required)

    assert report["gpu"].status == status and not report.ran_on_gpu
    assert "there is no NVIDIA driver" in report["gpu"].summary


def test_a_required_gpu_needs_a_probe(bench):
    bench.driver(CARDS=1)

    assert "no gpu probe for demo" in bench.check(require_gpu=True).failures[0].summary


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ({"DRIVER_VERSION": 11080}, "the driver is too old: it supports CUDA 11.8"),
        ({"CAPABILITY": 37}, "too old: it has compute capability 3.7, and CUDA 12 needs 5.0"),
    ],
)
def test_an_old_machine_fails_its_own_environment_but_no_package(bench, machine, cause):
    bench.driver(**machine)
    bench.probe("gpu", DESCRIBE)

    theirs, ours = bench.check()["gpu"], bench.verify(demo())["gpu"]

    assert (theirs.status, ours.status) == ("fail", "skipped")
    assert cause in theirs.summary and cause in ours.summary
    assert "`--cuda 11`" in said(theirs)


def test_the_launcher_reaches_a_gpu_that_this_machine_lacks(bench):
    bench.driver(CARDS=1)
    node = (bench.folder / "driver").rename(bench.folder / "other node")
    bench.no_driver()
    bench.probe("gpu", DESCRIBE + "; probe.warn('it is small', 'Buy another')")

    check = bench.check(launcher=("env", f"LD_LIBRARY_PATH={node}"))["gpu"]

    assert check.status == "pass"
    assert said(check) == "on Stand-in GPU: 1 cards of 40 GiB\nit is small\nBuy another"


@pytest.mark.parametrize(
    ("launcher", "expected"),
    [
        (("no-such-scheduler",), "the launcher `no-such-scheduler` cannot run"),
        (("sh", "-c", "echo no nodes >&2; exit 7"), "gave no result, and status 7\nno nodes"),
    ],
)
def test_a_launcher_that_fails(bench, launcher, expected):
    check = bench.check(launcher=launcher)["gpu"]

    assert check.status == "fail" and expected in said(check)
