"""`runs`, `show`, `costs`, `failures` and `export`, as a person or a pipe meets them."""

import csv
import json
import re
import subprocess
import sys
from datetime import datetime

import pytest
from rich.cells import cell_len

from support.reports import cli, document, environment, invoke, record, run_of, screen

SCREENS = (["runs"], ["show"], ["costs"], ["costs", "--by", "session"], ["failures"])
NASTY = "\x1b[2J\x9b31m[bold red]x[/]\nforged line\r\u202e"
FORMULAS = ["=1+1", "+1", "-2", "@SUM(A1)", " =1", "007", "12e3", "2026-12-25", "TRUE", "\t=1", "a;=1", "plain"]


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    home = tmp_path_factory.mktemp("odd")
    program = f"""
    for session in {FORMULAS!r}:
        with runvigil.run("sheet", session=session) as run:
            ask(run)
    for name in ("客服机器人", "bot 🤖👩‍👩‍👧", "很长的名字" * 9):
        with runvigil.run(name, session=name) as run:
            ask(run)
            use(run, name, error="没有找到这个订单" * 20)
    nasty = {NASTY!r}
    with runvigil.run(nasty, session=nasty, input=nasty) as run:
        ask(run, model=nasty)
        use(run, nasty, error=nasty)
        run.event(nasty, {{nasty: nasty}})
        run.finish(nasty)
    """
    record(home, program)
    record(home, 'with runvigil.run("probe"): pass', RUNVIGIL_ORIGIN="probe")
    return home


def test_the_five_runs_have_their_known_figures(five):
    board = document(five, "failures")
    assert (board["total"], board["ok"], board["byKind"]) == (5, 2, {"error": 1, "tool": 1, "budget": 1})
    proofs = {each["sessionId"]: (each["result"], each["events"][0]["type"]) for each in board["failures"]}
    assert proofs == {"s-err": ("fail", "error"), "s-toolfail": ("ok", "tool_result"), "s-budget": ("ok", "done")}
    bill = document(five, "costs", "s-ok")
    assert [(line["cost"], line["savedByCache"]) for run in bill["runs"] for line in run["lines"]] == [
        (0.000423, 0.000081)
    ] * 2
    assert (bill["totals"]["cost"], bill["totals"]["savedByCache"]) == (0.000846, 0.000162)
    assert re.search(r"total +2 runs +96 +60 +48 +≥\$0.000846 +\$0.000162", screen(five, "costs", "s-ok"))
    assert screen(five, "failures").startswith("5 runs: 2 ok, 1 error, 1 tool, 1 budget\n")


def test_a_runs_events_come_back_in_the_protocols_shape(five):
    run = run_of(five, "s-ok")
    start, result, delta, done = run["events"]
    assert (start["args"], result["result"], delta["delta"]) == ({}, "14:26", run["finalText"])
    assert done["usage"] == run["usage"] == {"inputTokens": 48, "outputTokens": 24, "cachedTokens": 30}
    assert start["seq"] < result["seq"] < delta["seq"] < done["seq"]
    took = datetime.fromisoformat(run["endedAt"]) - datetime.fromisoformat(run["startedAt"])
    assert took.total_seconds() * 1000 == pytest.approx(run["durationMs"])


def test_unknown_is_never_zero(five):
    run = run_of(five, "s-err")
    assert (run["cost"], run["usage"]["inputTokens"]) == (None, None)
    assert "unknown" in screen(five, "runs", "--session", "s-err")


def test_show_points_at_the_failed_tool_and_links_to_jaeger(five):
    run = run_of(five, "s-toolfail")
    shown = screen(five, "show", run["id"][:7], RUNVIGIL_JAEGER_URL="http://jaeger.internal:16686/")
    assert re.search(r"▶ +#\d+ +tool add .* failed", shown)
    assert "I could not add those." in shown
    assert f"http://jaeger.internal:16686/trace/{run['traceId']}" in shown


def test_show_points_at_a_sub_runs_own_error_and_has_the_event_that_the_board_names(home):
    program = """
    with runvigil.run("planner") as run:
        with contextlib.suppress(OSError), runvigil.run("booker"):
            raise OSError("no seats")
        ask(run)
    """
    record(home, program)
    shown, proof = screen(home, "show"), document(home, "failures")["failures"][0]["events"][0]
    assert re.findall(r"^▶ +#\d+ +(.*?) exception", shown, re.MULTILINE) == ['error message="OSError: no seats"']
    assert re.search(rf"^ +#{proof['seq']} +sub-run booker ended +error", shown, re.MULTILINE)


@pytest.mark.heavy
@pytest.mark.parametrize("answer", ["", " \n"])
def test_an_empty_answer_is_suspicious(home, answer):
    record(home, f'with runvigil.run("bot") as run: ask(run); run.finish({answer!r})')
    run = document(home, "show")
    assert (run["finalText"], [each["kind"] for each in run["suspicious"]]) == (answer, ["empty_answer"])
    assert "its answer is empty" in screen(home, "show")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["show", "nonsense"], 'no run has an id that starts with "nonsense"'),
        (["show", "%"], "no run has an id"),
        (["costs", "s-none"], 'no run has the session "s-none"'),
        (["costs", "s-ok", "--session", "s-err"], "different sessions"),
        (["runs", "--since", "yesterday"], "--since must be an age"),
        (["runs", "--min-cost", "cheap"], "--min-cost must be a number"),
        (["failures", "--jaeger", "localhost:16686"], "--jaeger must be the address"),
        (["export", "-o", "no/such/folder/runs.jsonl"], "cannot be written"),
    ],
)
def test_a_wrong_call_names_the_cause(five, arguments, said):
    result = invoke(five, *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert said in result.stderr


def test_probe_runs_are_set_apart(odd):
    assert "probe" not in screen(odd, "runs")
    assert [run["agent"] for run in document(odd, "runs", "--origin", "probe")] == ["probe"]


def test_a_prefix_that_fits_several_runs_names_them(odd):
    firsts = [run["id"][0] for run in document(odd, "runs", "--origin", "all")]
    assert len(firsts) == 17  # so two share their first digit
    result = invoke(odd, "show", max(firsts, key=firsts.count))
    assert result.exit_code == 2
    assert "fits several runs" in result.stderr


@pytest.mark.parametrize("arguments", SCREENS)
def test_an_empty_store_says_what_to_do_next(home, arguments):
    assert "runvigil demo" in invoke(home, *arguments).output


def test_a_long_first_indexing_is_announced_once_and_apart_from_the_report(home, monkeypatch):
    record(home, 'with runvigil.run("bot") as run: ask(run)')
    monkeypatch.setattr("runvigil._reports.sources._LONG_INDEXING", 1)
    first, second = invoke(home, "runs", "--json"), invoke(home, "runs", "--json")
    assert (first.stderr, second.stderr) == ("Indexing 0 MB of new history…\n", "")
    assert len(json.loads(first.stdout)) == 1


def test_an_empty_store_gives_empty_documents(home):
    assert document(home, "runs") == []
    assert document(home, "failures")["total"] == 0
    assert document(home, "costs")["totals"]["cost"] is None


@pytest.mark.parametrize("arguments", [*SCREENS, ["costs", NASTY], ["runs", "--json"], ["export", "--format", "csv"]])
def test_an_agents_text_stays_text(odd, arguments):
    shown = screen(odd, *arguments)
    assert "[bold red]x[/]" in shown
    assert not re.search("[\x1b\x9b\r\u202e]|^forged", shown, re.MULTILINE)


def test_a_terminal_gets_colour_and_nothing_else(odd):
    coloured = screen(odd, "show", color=True)
    assert "\x1b[33mtool" in coloured
    assert re.sub(r"\x1b\[\d+m", "", coloured) == screen(odd, "show") == screen(odd, "show", color=True, NO_COLOR="1")


@pytest.mark.parametrize("columns", [80, 120])
def test_wide_characters_line_up_and_every_screen_fits(odd, columns):
    for arguments in (*SCREENS, ["show", "--agent", "很长的名字" * 9], ["costs", NASTY]):
        assert max(map(cell_len, screen(odd, *arguments, COLUMNS=str(columns)).splitlines())) <= columns
    rows = [line for line in screen(odd, "runs", COLUMNS=str(columns)).splitlines() if "$0.000350" in line]
    assert len(rows) == 15
    assert not any(" …" in row for row in rows)  # where a cut falls inside a wide character
    assert len({cell_len(row.partition("$0.000350")[0]) for row in rows}) == 1


def test_large_figures_are_never_cut_or_wrapped_and_a_column_without_room_is_named(home):
    program = """
    for _ in range(2):
        with runvigil.run("research-assistant", session="a-long-session") as run:
            ask(run, given=123_456_789, cached=100_000_000, made=1_234_567, model="gpt-4o-2024-08-06")
            ask(run, model="in-house-7b")
    with chat():
        pass
    """
    record(home, program)
    for arguments in (["runs"], ["costs"], ["costs", "--by", "day"], ["costs", "a-long-session"]):
        assert max(map(cell_len, screen(home, *arguments, COLUMNS="80").splitlines())) <= 80
        assert "No room" not in screen(home, *arguments, COLUMNS="120") + screen(home, *arguments)
    narrow = screen(home, "costs", COLUMNS="80")
    assert re.search(r"total, 2 runs +4 +246,913,778 +2,469,154 +≥\$391.975285 +\$250.000000", narrow)
    assert "outside any run" in narrow and "No room for: cached." in narrow


def test_a_console_without_unicode_gets_escapes_and_no_crash(odd):
    done = cli(odd, "runs", PYTHONIOENCODING="latin-1")
    assert (done.returncode, done.stderr) == (0, "")
    assert "\\u5ba2" in done.stdout


def test_a_pipe_that_closes_early_is_no_error_message(odd):
    command = [sys.executable, "-m", "runvigil", "export"]
    with subprocess.Popen(command, env=environment(odd), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_export_writes_the_chosen_runs_whole(five, tmp_path):
    screen(five, "export", "--bucket", "error", "--bucket", "tool", "-o", tmp_path / "bad.jsonl")
    runs = [json.loads(line) for line in (tmp_path / "bad.jsonl").read_text("utf-8").splitlines()]
    assert runs == [run_of(five, "s-toolfail"), run_of(five, "s-err")]
    assert json.loads(screen(five, "export", runs[1]["id"][:8])) == runs[1]


def test_a_failed_export_leaves_the_old_file(five, tmp_path):
    (old := tmp_path / "cases.jsonl").write_text("kept")
    assert invoke(five, "export", "nonsense", "-o", old).exit_code == 2
    assert old.read_text() == "kept"


def test_export_keeps_a_private_file_private(five, tmp_path):
    (private := tmp_path / "cases.jsonl").touch(0o600)
    screen(five, "export", "-o", private)
    assert (private.stat().st_mode & 0o777, len(private.read_bytes().splitlines())) == (0o600, 5)


def test_a_spreadsheet_does_not_take_a_session_for_a_date(home):
    dates, words = ["sept-2", "MARCH1", "1 Dec 26", "3 pm"], ["may", "marketing-team-1", "s-1"]
    record(home, f"for session in {dates + words!r}:\n    with runvigil.run('bot', session=session): pass")
    rows = csv.DictReader(screen(home, "export", "--format", "csv").splitlines())
    assert [row["session"] for row in rows] == [*(f"'{text}" for text in dates), *words]


def test_text_stays_text_in_a_spreadsheet(odd, tmp_path):
    screen(odd, "export", "--agent", "sheet", "-o", tmp_path / "bill.csv")
    assert (tmp_path / "bill.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with (tmp_path / "bill.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["session"] for row in rows] == [*(f"'{text}" for text in FORMULAS[:9]), "\\t=1", "a;=1", "plain"]
    assert {row["cost_usd"] for row in rows} == {"0.00035"}
