import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import DATA, EXAMPLE_CERTIFICATE, small

import cmarl_opt


def test_the_report_leads_with_the_answer_and_uses_names(cli):
    lines = [line.split() for line in cli("solve", DATA / "named.json").out.splitlines() if line]
    assert lines[:4] == [
        ["Optimal."],
        ["optimum", "10", "exact"],
        ["dual", "58/5", "exact"],
        ["gap", "8/5", "exact"],
    ]
    assert "stationary" in lines[4]
    assert ["state", "north", "south"] in lines


def test_json_has_the_contracts_keys(cli):
    document = cli("solve", "example1", "--json").json
    assert document["status"] == "optimal"
    assert [document[key] for key in ("optimum", "dual", "gap")] == [
        {"lower": x, "upper": x} for x in ("5/4", "2", "3/4")
    ]
    assert document["policy"] in ([[["3/4", "1/4"]]] * 2, [[["1/4", "3/4"]]] * 2)


@pytest.mark.parametrize(
    ("name", "code", "status", "gap"),
    [
        ("infeasible", 0, "infeasible", None),
        ("needs-correlation", 0, "infeasible", "inf"),
        ("no-rational-policy", 3, "stopped", "inf"),
    ],
)
def test_results_with_no_policy(cli, name, code, status, gap):
    outcome = cli("solve", small(name), "--json")
    document = outcome.json
    assert (outcome.code, document["status"], document["policy"]) == (code, status, None)
    assert (document["gap"] and document["gap"]["upper"]) == gap
    assert document["optimum"]["lower"] == "-inf"
    assert len(document["nearest_policy"]) == 2


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["solve", "exampel1"], "nearest valid one is 'example1'"),
        (["solve", "absent.json"], "No such file"),
        (["solve", "."], "directory"),
        (["solve", "example1", "--tol", "-1"], "at least 0"),
        (["solve", "example1", "--tol", "tiny"], "not a finite number"),
        (["solve", "example1", "--time-limit", "nan"], "time limit"),
        (["solve", "example1", "--certificate", "absent/a.json"], "folder does not exist"),
        (["verify", "absent.json"], "No such file"),
        (["qcqp", "example1", "--solver", "absent"], "no solver 'absent'"),
        (["qcqp", "example1", "--write", "a.txt"], ".lp, .nl"),
        (["compare", "example1", "--plot", "a.gif"], ".png, .pdf or .svg"),
        (["compare", "example1", "--steps", "0"], "at least 1"),
        (["sweep", "example1", "--constraint", "c3"], "unknown constraint"),
        (["audit", "example1", EXAMPLE_CERTIFICATE], "key 'policy'"),
    ],
)
def test_bad_usage_exits_with_2_and_writes_nothing(cli, arguments, phrase):
    outcome = cli(*arguments)
    assert (outcome.code, outcome.out, list(Path().iterdir())) == (2, "", [])
    assert phrase in outcome.err


def test_an_output_never_replaces_the_input_or_a_link(cli):
    cmarl_opt.save(cmarl_opt.load("example1"), "game.json")
    Path("link.json").symlink_to("game.json")
    assert cli("solve", "game.json", "--certificate", "link.json").code == 2
    assert cli("convert", "example2", "--output", "link.json").code == 0
    assert Path("link.json").is_symlink()
    assert cmarl_opt.load("game.json").name == "example2"


def test_ctrl_c_outside_a_search_exits_with_3(cli, monkeypatch):
    def interrupted(*_, **__):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(60)  # A solver that does not return.

    released = threading.Event()
    monkeypatch.setattr(cmarl_opt, "relax", interrupted)
    assert cli("relax", "example1").code == 3
    released.set()


def test_a_start_is_used_and_is_never_overwritten(cli, write):
    start = write({"policy": [[["3/4", "1/4"]]] * 2})
    options = ["--start", start, "--tol", 1, "--no-symmetry", "--json"]
    assert cli("solve", "example1", *options).json["optimum"]["lower"] == "5/4"
    assert cli("solve", "example1", *options, "--certificate", start).code == 2


@pytest.mark.parametrize(("flag", "used"), [("--symmetry", True), ("--no-symmetry", False)])
def test_symmetry_can_be_decided(cli, flag, used):
    cli("solve", "example1", flag, "--tol", "1e-3", "--certificate", "a.json")
    assert ('"alike"' in Path("a.json").read_text()) == used


def test_models_and_version(cli):
    listed = [model["name"] for model in cli("models", "--json").json["models"]]
    assert listed == list(cmarl_opt.models())
    assert "pollution-tax" in cli("models").out
    assert cli("--version").out.startswith("cmarl-opt 0.")


def test_a_terminal_shows_live_bounds(cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    outcome = cli("solve", "matching", "--json")
    assert "nodes" in outcome.err
    assert outcome.json["status"] == "optimal"


def test_verbose_logs_on_standard_error_for_that_run_only(cli):
    logged, quiet = (cli("ladder", "example1", *flag) for flag in (["--verbose"], []))
    assert "the class [shared] gets" in logged.err
    assert "the class" not in quiet.err
    assert logged.out == quiet.out


def test_verify_loads_no_solver():
    command = [sys.executable, "-X", "importtime", "-m", "cmarl_opt", "verify", EXAMPLE_CERTIFICATE]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "typer" in finished.stderr
    assert not any(name in finished.stderr for name in ("cvxpy", "numba", "pyomo", "scipy"))
