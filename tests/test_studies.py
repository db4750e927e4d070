import csv
import math
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from fractions import Fraction
from pathlib import Path

import pytest
from distributed import LocalCluster
from support import small

import cmarl_opt
from cmarl_opt import generators


@pytest.fixture
def thread():
    with ThreadPoolExecutor(1) as executor:
        yield executor


def test_a_sweep_of_the_budget_matches_the_closed_forms(cli):
    options = ["--tol", "1e-9", "--csv", "a.csv", "--plot", "a.svg", "--json"]
    points = cli("sweep", small("irrational"), "--constraint", "c1", *options).json["points"]
    assert [Fraction(point["limit"]) for point in points] == [Fraction(i, 20) for i in range(21)]
    with open("a.csv") as file:
        rows = list(csv.DictReader(file))
    for point, row in zip(points, rows, strict=True):
        b = float(row["limit"])
        for key, value in {"dual": 3 + b, "optimum": max(3, 3 - 2 * math.sqrt(b) + 3 * b)}.items():
            lower, upper = (float(Fraction(end)) for end in point[key].values())
            assert value - 1e-9 <= lower <= value + 1e-14 <= upper + 2e-14 <= value + 1e-9
            assert float(row[f"{key}_lower"]) <= lower <= upper <= float(row[f"{key}_upper"])
    assert "duality gap" in Path("a.svg").read_text()


def test_the_infeasible_stretch_is_marked(thread):
    sweep = cmarl_opt.sweep("example1", "c1", [2, 1, "3/2"], executor=thread)
    assert [point.status for point in sweep.points.values()] == [
        "optimal",
        "infeasible",
        "infeasible",
    ]
    spans = cmarl_opt.plots.frontier(sweep).axes[0].patches
    assert [span.get_label() for span in spans] == ["needs correlation", "infeasible"]


def test_only_a_fitting_certificate_is_resumed(thread):
    games = {name: cmarl_opt.load("example1") for name in ("kept", "../swapped", "cut", "loose")}
    first = cmarl_opt.batch(games, "out", tol=1e-6, executor=thread)
    cmarl_opt.solve("example2").save_certificate("out/..%2Fswapped.certificate.json.gz")
    Path("out/cut.certificate.json.gz").write_bytes(b"\x1f\x8b")
    cmarl_opt.solve("example1", tol=0.1).save_certificate("out/loose.certificate.json.gz")

    second = cmarl_opt.batch(games, "out", tol=1e-6, executor=thread)
    assert [outcome.resumed for outcome in second.games.values()] == [True, False, False, False]
    assert second == first
    assert os.listdir() == ["out"]


def test_a_bad_file_does_not_stop_the_rest(cli, write):
    outcome = cli(
        "batch",
        write("{", "bad.json"),
        "example2",
        "--certificates",
        "out",
        "--json",
        "--workers",
        1,
    )
    assert outcome.code == 3
    assert [game["status"] for game in outcome.json["games"]] == ["failed", "optimal"]
    assert (
        "named 'example1'"
        in cli("batch", "example1", small("example1"), "--certificates", "out").err
    )


class Deadly(cmarl_opt.Game):
    """Kills the process that receives it."""

    def __reduce__(self):
        return os._exit, (1,)


def test_a_worker_that_dies_fails_only_its_own_game():
    game = cmarl_opt.load("example2")
    deadly = Deadly(*(getattr(game, field.name) for field in fields(game)))
    batch = cmarl_opt.batch({"deadly": deadly, "fine": game}, "out", workers=1)
    assert [outcome.status for outcome in batch.games.values()] == ["failed", "optimal"]


def test_a_killed_batch_loses_nothing_and_dask_gives_the_same_table(cli):
    files = [f"g{seed}.json" for seed in range(12)]
    for seed, file in enumerate(files):
        cmarl_opt.save(generators.random_game(30, (3, 3), 3, seed=seed), file)
    arguments = ["batch", *files, "--tol", "1e-6", "--certificates"]
    command = [sys.executable, "-m", "cmarl_opt", *arguments, "out", "--workers", "1"]
    process = subprocess.Popen(command, start_new_session=True, stdout=subprocess.DEVNULL)
    while len(list(Path("out").glob("g*"))) < 3 and process.poll() is None:
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    finished = len(list(Path("out").glob("g*")))
    assert 3 <= finished < 12

    resumed = cmarl_opt.batch(files, "out", tol="1e-6")
    assert sum(outcome.resumed for outcome in resumed.games.values()) == finished
    with LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        on_dask = cli(*arguments, "fresh", "--scheduler", cluster.scheduler_address, "--json")
    assert on_dask.json == resumed.to_json()
