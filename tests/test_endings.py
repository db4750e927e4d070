"""However a command ends, it loses no finished work, and its exit code says what happened."""

import io
import os
import signal
import subprocess
import sys

import pytest

import cmarl_opt

COMMAND = [sys.executable, "-m", "cmarl_opt"]


def test_the_answer_is_shown_though_the_certificate_cannot_be_written(cli, monkeypatch):
    solve = cmarl_opt.solve

    def losing_the_folder(*arguments, **options):
        os.rmdir("out")
        return solve(*arguments, **options)

    os.mkdir("out")
    monkeypatch.setattr(cmarl_opt, "solve", losing_the_folder)
    outcome = cli("solve", "example1", "--certificate", "out/a.json", "--json")
    assert (outcome.code, outcome.json["gap"]["lower"]) == (2, "3/4")
    assert "out/a.json" in outcome.err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_reported_and_the_certificate_is_still_written():
    with open("/dev/full", "w") as full:
        command = [*COMMAND, "solve", "example2", "--certificate", "a.json"]
        ended = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert ended.returncode == 2
    assert ended.stderr == "error: standard output cannot be written: No space left on device\n"
    assert cmarl_opt.verify("a.json").optimum.lower == 2


@pytest.mark.parametrize(
    ("arguments", "code"),
    [("models", 0), ("--help", 0), ("solve matching --time-limit 0 --json", 3)],
)
def test_a_closed_pipe_is_met_with_silence(arguments, code):
    reading, writing = os.pipe()
    os.close(reading)
    ended = subprocess.run(
        [*COMMAND, *arguments.split()], stdout=writing, stderr=subprocess.PIPE, check=False
    )
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (code, b"")


@pytest.mark.parametrize("in_background", [False, True])
def test_sigterm_ends_a_search_with_its_proof(in_background):
    """A shell starts a background job deaf to Ctrl-C, and `timeout` signals twice."""
    program = f"""
import signal, cmarl_opt, cmarl_opt.__main__
signal.signal(signal.SIGINT, signal.SIG_IGN if {in_background} else signal.default_int_handler)
def solve(*arguments, progress, real=cmarl_opt.solve, **options):
    return real(*arguments, progress=lambda _: signal.raise_signal(signal.SIGTERM), **options)
cmarl_opt.solve = solve
cmarl_opt.__main__.main()
"""
    command = [sys.executable, "-c", program, "solve", "matching", "--certificate", "a.json"]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stdout[:21]) == (3, "Stopped: interrupted.")
    assert cmarl_opt.verify("a.json", game="matching").optimum.width > 0


@pytest.mark.parametrize("error", [KeyError("a"), EOFError(), cmarl_opt.CertificateError("ours")])
def test_an_internal_error_has_its_own_exit_code(cli, monkeypatch, error):
    def broken(*_, **__):
        raise error

    monkeypatch.setattr(cmarl_opt, "solve", broken)
    outcome = cli("solve", "example1")
    assert outcome.code == 4
    assert "internal error" in outcome.err


def test_ctrl_c_while_the_libraries_load():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "solve", "matching", "--tol", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "typer" in line)
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    assert process.returncode == 3
    assert "Traceback" not in rest


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_reports_print_on_a_console_without_unicode(monkeypatch, encoding):
    result = cmarl_opt.solve("matrix-game")
    console = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", console)
    print(result, result.optimum, [result.gap], flush=True)
    assert b"~0.707107" in console.buffer.getvalue()
